#!/usr/bin/env python3
"""Checks the accuracy rule: at -b 1 and -b 512, a path's mean KL divergence from `infer logits --device reference` is
at most the larger of 1e-4 and 1.2 times that of llama.cpp's CPU path at -b 1 on the same file.

    accuracy.py a.gguf b.gguf --paths cpu vulkan0 vulkan0:integer-dot --text wikitext.raw
    accuracy.py synthetic.gguf --paths vulkan0 --libllama lib/libllama.so.0
    accuracy.py a.gguf --paths "vulkan0 -ngl 2" "vulkan0 -ncmoe 4"

A path is a device, then a colon and a tier if not the best, then any further flags for `infer logits`.
Needs numpy, build/infer and llama.cpp's shared library.
"""

import argparse
import ctypes
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

BATCHES = (1, 512)
FLOOR = 1e-4
MARGIN = 1.2
Pointer = ctypes.c_void_p


# llama.h passes its settings by value. Only their first fields are named, and the rest go back as they came.
class ModelSettings(ctypes.Structure):
    _fields_ = (("devices", Pointer), ("rest", ctypes.c_uint64 * 63))


class ContextSettings(ctypes.Structure):
    _fields_ = (("n_ctx", ctypes.c_uint32), ("n_batch", ctypes.c_uint32), ("rest", ctypes.c_uint64 * 63))


class Batch(ctypes.Structure):
    _fields_ = (("n_tokens", ctypes.c_int32), ("token", Pointer), ("rest", Pointer * 5))


class LlamaCpp:
    def __init__(self, path, threads):
        self.threads = threads
        self.library = library = ctypes.CDLL(str(path))
        library.llama_model_default_params.restype = ModelSettings
        library.llama_context_default_params.restype = ContextSettings
        library.llama_model_load_from_file.restype = library.llama_init_from_model.restype = Pointer
        library.llama_get_logits_ith.restype = ctypes.POINTER(ctypes.c_float)
        self.log = []
        self.logger = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_char_p, Pointer)(
            lambda _level, text, _user: self.log.append(text)
        )
        library.llama_log_set(self.logger, None)
        library.ggml_backend_load_all_from_path(os.fsencode(path.parent))

    def require(self, condition, what):
        if not condition:
            sys.exit(f"{b''.join(self.log[-5:]).decode(errors='replace')}llama.cpp could not {what}")

    def logits(self, path, ids, vocabulary, prepare=lambda _model, _context: None):
        """One token at a time, on the CPU: an empty list of devices keeps every GPU back end out."""
        library = self.library
        no_devices = (Pointer * 1)()
        model_settings = library.llama_model_default_params()
        model_settings.devices = ctypes.addressof(no_devices)
        model = Pointer(library.llama_model_load_from_file(os.fsencode(path), model_settings))
        self.require(model, f"load {path}")
        settings = library.llama_context_default_params()
        settings.n_ctx, settings.n_batch = len(ids), 1
        context = Pointer(library.llama_init_from_model(model, settings))
        self.require(context, "make a context")
        library.llama_set_n_threads(context, self.threads, self.threads)
        prepare(model, context)
        rows = np.empty((len(ids), vocabulary), np.float32)
        for row, token in zip(rows, map(ctypes.c_int32, ids), strict=True):
            self.require(library.llama_decode(context, Batch(1, ctypes.addressof(token))) == 0, "decode")
            row[:] = np.ctypeslib.as_array(library.llama_get_logits_ith(context, -1), (vocabulary,))
        library.llama_free(context)
        library.llama_model_free(model)
        return rows


def infer(options, *arguments):
    result = subprocess.run([options.infer, *map(str, arguments)], capture_output=True, check=False)
    if result.returncode:
        raise RuntimeError(f"exit status {result.returncode}: {result.stderr.decode(errors='replace').strip()}")
    return result.stdout


def infer_logits(options, model, ids, path, batch):
    place, *more_flags = path.split()
    device, _, tier = place.partition(":")
    with tempfile.NamedTemporaryFile() as output:
        flags = ["--device", device, "--tier", tier or "best", "-b", batch, "-c", len(ids), "-t", options.threads]
        infer(options, "logits", "-m", model, "--ids", json.dumps(ids), "-o", output.name, *flags, *more_flags)
        return np.fromfile(output.name, np.float32).reshape(len(ids), -1)


def choose_ids(options, model):
    if not options.text:
        vocabulary = infer_logits(options, model, [0], "reference", 1).size
        return np.random.default_rng(1).integers(vocabulary, size=options.tokens).tolist()
    ids = json.loads(infer(options, "tokenize", "-m", model, "-f", options.text, "--no-parse-special"))
    if len(ids) < options.tokens:
        sys.exit(f"{options.text} holds only {len(ids)} tokens")
    return ids[: options.tokens]


def log_softmax(logits):
    shifted = logits.astype(np.float64) - logits.max()
    return shifted - np.log(np.exp(shifted).sum())


def mean_divergence(expected, found):
    rows = zip(map(log_softmax, expected), map(log_softmax, found), strict=True)
    return np.mean([(np.exp(p) * (p - q)).sum() for p, q in rows])


def check_model(options, peer, model):
    """Yields whether each path keeps the rule at each batch size."""
    ids = choose_ids(options, model)
    reference = infer_logits(options, model, ids, "reference", max(BATCHES))
    limit = FLOOR
    if peer:
        peer_divergence = mean_divergence(reference, peer.logits(model, ids, reference.shape[1]))
        limit = max(FLOOR, MARGIN * peer_divergence)
        print(f"    {model.name}, {len(ids)} tokens: llama.cpp {peer_divergence:.2e}, so the limit is {limit:.2e}")
    for path in options.paths:
        for batch in BATCHES:
            try:
                divergence = mean_divergence(reference, infer_logits(options, model, ids, path, batch))
                passed, result = divergence <= limit, f"{divergence:.2e}"
            except RuntimeError as error:
                passed, result = False, str(error)
            print(f"{'ok  ' if passed else 'FAIL'} accuracy {model.name} {path} -b {batch}: {result}", flush=True)
            yield passed


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path, metavar="MODEL")
    parser.add_argument("--paths", nargs="+", default=["cpu"], metavar="PATH", help="default: cpu")
    parser.add_argument("-n", "--tokens", type=int, default=512, help="default: 512")
    parser.add_argument("--text", help="the file whose first tokens are read; default: seeded random ids")
    parser.add_argument("-t", "--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--infer", default=Path(__file__).resolve().parents[2] / "build" / "infer")
    parser.add_argument("--libllama", type=Path, help="default: ../lib/libllama.so.0 from llama-bench on the PATH")
    parser.add_argument("--no-peer", action="store_true", help="hold every path to 1e-4, without llama.cpp")
    options = parser.parse_args()
    if not options.libllama and not options.no_peer:
        program = shutil.which("llama-bench") or parser.error("llama-bench is not on the PATH, so give --libllama")
        options.libllama = Path(program).resolve().parents[1] / "lib" / "libllama.so.0"
    return options


def main():
    options = parse_options()
    peer = None if options.no_peer else LlamaCpp(options.libllama.resolve(), options.threads)
    results = [passed for model in options.models for passed in check_model(options, peer, model)]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
