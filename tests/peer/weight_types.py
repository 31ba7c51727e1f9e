#!/usr/bin/env python3
"""Compares the header's weight types with those of PyPI's gguf, or of libggml where it lacks one, bit for bit."""

import ctypes
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import gguf
import numpy as np

HEADER = Path(__file__).resolve().parents[2] / "infer.h"
Type = gguf.GGMLQuantizationType
NOT_WEIGHTS = {"Q8_1", "Q8_K", "I8", "I16", "I32", "I64", "F64"}
DECODED = [kind.name for kind in Type if kind.name not in NOT_WEIGHTS]
ENCODED = ["F32", "F16", "BF16", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0"]


def load_library(folder):
    path = Path(folder) / "libinfer.so"
    flags = ["-std=c99", "-shared", "-fPIC", "-DINFER_IMPLEMENTATION", "-DINFER_NO_VULKAN", "-DINFER_NO_THREADS"]
    subprocess.run([os.environ.get("CC", "cc"), *flags, "-xc", HEADER, "-o", path, "-lm"], check=True)
    library = ctypes.CDLL(str(path))
    library.infer_type_name.restype = ctypes.c_char_p
    return library


def call(function, kind, source, target, count):
    return function(int(kind), source.ctypes, target.ctypes, ctypes.c_size_t(count), None)


def libggml():
    return ctypes.CDLL(str(Path(shutil.which("llama-quantize")).resolve().parents[1] / "lib" / "libggml-base.so"))


def libggml_q1_0(blocks, count):
    weights = np.empty(count, np.float32)
    libggml().dequantize_row_q1_0(blocks.ctypes, weights.ctypes, ctypes.c_int64(count))
    return weights


def same_table(library, _):
    def matches(kind):
        weights, size = gguf.GGML_QUANT_SIZES[kind]
        # gguf 0.19 counts Q8_1's two f16 fields as f32. No model file holds that type.
        fits = kind == Type.Q8_1 or library.infer_row_size(int(kind), ctypes.c_uint64(weights)) == size
        return fits and library.infer_type_name(int(kind)) == kind.name.encode()

    return all(matches(kind) for kind in Type)


def same_decoding(library, kind):
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    count = 1 << 18
    blocks = np.random.default_rng(1).integers(0, 256, count // weights * size + 1, np.uint8)[1:]  # unaligned
    ours = np.empty(count, np.float32)
    with np.errstate(all="ignore"):
        theirs = libggml_q1_0(blocks.copy(), count) if kind == Type.Q1_0 else gguf.dequantize(blocks.copy(), kind)
    if not call(library.infer_dequantize, kind, blocks, ours, count):
        return False
    return ((ours.view(np.uint32) == theirs.view(np.uint32)) | (np.isnan(ours) & np.isnan(theirs))).all()


def same_encoding(library, kind):
    random = np.random.default_rng(2)
    rows = random.normal(size=(4096, 64)) * 10 ** random.uniform(-9, 3, (4096, 1))
    rows[:64] = random.integers(-254, 255, (64, 64)) / 2  # ties
    rows[0] = 0
    rows = rows.astype(np.float32)
    theirs = gguf.quantize(rows, kind)
    ours = np.empty_like(theirs)
    return call(library.infer_quantize, kind, rows, ours, rows.size) and ours.tobytes() == theirs.tobytes()


def main():
    checks = [("type_table", same_table, None)]
    checks += [(f"decodes_{name}", same_decoding, Type[name]) for name in DECODED]
    checks += [(f"encodes_{name}", same_encoding, Type[name]) for name in ENCODED]
    failed = False
    with tempfile.TemporaryDirectory() as folder:
        library = load_library(folder)
        for name, check, kind in checks:
            passed = check(library, kind)
            print("ok  " if passed else "FAIL", name)
            failed |= not passed
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
