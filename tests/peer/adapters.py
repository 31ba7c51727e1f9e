#!/usr/bin/env python3
"""Compares `infer logits` with libllama under random LoRAs and a control vector, on the model in INFER_TEST_MODEL."""

import ctypes
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import gguf
import numpy as np
from accuracy import LlamaCpp, Pointer, log_softmax
from conversion import INFER, run
from support.report import passes

TOKENS, LIMIT = 48, 1e-4
STRENGTH, FIRST_LAYER, LAST_LAYER = 1.5, 3, 20


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_lora(path, model, stems, rank, alpha, dtype):
    random = np.random.default_rng(rank)
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", alpha)
    for tensor in gguf.GGUFReader(model).tensors:
        if tensor.name.split(".")[-2] in stems:
            width, rows = map(int, tensor.shape)
            writer.add_tensor(f"{tensor.name}.lora_a", random.normal(0, width**-0.5, (rank, width)).astype(dtype))
            writer.add_tensor(f"{tensor.name}.lora_b", random.normal(0, 0.1, (rows, rank)).astype(dtype))
    finish(writer)


def write_control_vector(path, directions):
    writer = gguf.GGUFWriter(path, "controlvector")
    writer.add_string("controlvector.model_hint", "llama")
    for layer, direction in enumerate(directions, 1):
        writer.add_tensor(f"direction.{layer}", direction)
    finish(writer)


def mean_divergence(expected, found):
    expected, found = (np.array([log_softmax(row) for row in logits]) for logits in (expected, found))
    return (np.exp(expected) * (expected - found)).sum(-1).mean()


def compare(llama, model, adapt, flags):
    def ours(*more):
        run(INFER, "logits", "-m", model, "--ids", json.dumps(ids), "--device", "cpu", "-o", output, *more)
        return np.fromfile(output, np.float32).reshape(TOKENS, -1)

    output = model.with_name("logits")
    text = (Path(os.environ["INFER_TEST_DATA"]) / "text" / "wikitext-2-test-head.raw").read_text("utf-8")
    ids = json.loads(run(INFER, "tokenize", "-m", model, "-p", text[:1000]))[:TOKENS]
    plain, found = ours(), ours(*flags)
    expected = llama.logits(model, ids, plain.shape[1], adapt)
    divergence, effect = mean_divergence(expected, found), mean_divergence(expected, plain)
    print(f"    mean KL divergence {divergence:.1e}, and {effect:.1e} without the adapters")
    assert divergence < LIMIT < effect / 100


def check_loras(llama, model):
    paths = [model.with_name(name) for name in ("all.gguf", "some.gguf")]
    stems = ("attn_q", "attn_v", "attn_k", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
    write_lora(paths[0], model, stems, 8, 16, np.float16)
    write_lora(paths[1], model, stems[:2], 20, 10, np.float32)

    def adapt(their_model, context):
        llama.library.llama_adapter_lora_init.restype = Pointer
        loras = [llama.library.llama_adapter_lora_init(their_model, os.fsencode(path)) for path in paths]
        assert all(loras)
        scales = (ctypes.c_float * 2)(1, -0.5)
        assert not llama.library.llama_set_adapters_lora(context, (Pointer * 2)(*loras), ctypes.c_size_t(2), scales)

    compare(llama, model, adapt, ["--lora", paths[0], "--lora-scaled", f"{paths[1]}:-0.5"])


def check_control_vector(llama, model):
    fields = gguf.GGUFReader(model).fields
    layers, width = (fields[f"llama.{key}"].contents() for key in ("block_count", "embedding_length"))
    directions = np.random.default_rng(1).normal(0, 0.3, (layers - 1, width)).astype(np.float32)
    path = model.with_name("vector.gguf")
    write_control_vector(path, directions)

    def adapt(_model, context):
        scaled = directions * np.float32(STRENGTH)
        size = ctypes.c_size_t(scaled.size)
        assert not llama.library.llama_set_adapter_cvec(context, scaled.ctypes, size, width, FIRST_LAYER, LAST_LAYER)

    layer_range = ["--control-vector-layer-range", str(FIRST_LAYER), str(LAST_LAYER)]
    compare(llama, model, adapt, ["--control-vector-scaled", f"{path}:{STRENGTH}", *layer_range])


def main():
    tool, folder = shutil.which("llama-quantize"), os.environ.get("INFER_TEST_MODEL")
    if not (tool and folder and os.environ.get("INFER_TEST_DATA")):
        print("skip adapters: they need llama.cpp on the PATH, INFER_TEST_MODEL and INFER_TEST_DATA")
        return 0
    llama = LlamaCpp(Path(tool).resolve().parents[1] / "lib/libllama.so", 1)
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch) / "model.gguf"
        run(INFER, "convert", folder, model, "--outtype", "f16")
        checks = {"loras": check_loras, "control_vector": check_control_vector}
        results = [passes(f"adapters_{name}", check, llama, model) for name, check in checks.items()]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
