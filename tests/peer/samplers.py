#!/usr/bin/env python3
"""Compares each sampler's distribution with libllama's, on random logits over stories260K's vocabulary."""

import ctypes
import os
import shutil
import subprocess
import sys
import tempfile
from ctypes import c_char_p, c_float, c_int32, c_size_t, c_void_p
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
SIZE, ROUNDS = 512, 200
TOKEN_DATA = np.dtype([("id", np.int32), ("logit", np.float32), ("p", np.float32)])
ONE, SEED, VOCABULARY = c_size_t(1), 1, object()
BIASES = np.array([(300, 4), (301, -np.inf), (302, -2)], [("token", np.int32), ("bias", np.float32)])

TOP_K, TOP_P, MIN_P, TEMP = ("top_k", 40), ("top_p", 0.95, ONE), ("min_p", 0.05, ONE), ("temp", 0.8)
DEFAULTS = [TOP_K, TOP_P, MIN_P, TEMP]
PENALTIES = ("penalties", 64, 1.3, 0.2, 0.4)
OUR_PENALTIES = ".repeat_penalty = 1.3f, .frequency_penalty = 0.2f, .presence_penalty = 0.4f"


def dry(last_n, *breakers):
    return ("dry", VOCABULARY, 4096, 0.8, 1.75, 2, last_n, (c_char_p * 4)(*breakers), c_size_t(len(breakers)))


# Our settings, and llama.cpp's chain.
CASES = {
    "defaults": ("0", DEFAULTS),
    "greedy": (".temperature = -1", [TOP_K, TOP_P, MIN_P, ("temp", 0.0)]),
    "top_p_alone": ('.order = "top_p", .top_p = 0.7f', [("top_p", 0.7, ONE)]),
    "temperature_first": ('.order = "temperature;min_p;top_k", .temperature = 2', [("temp", 2.0), MIN_P, TOP_K]),
    "typical": (".typical_p = 0.6f", [TOP_K, ("typical", 0.6, ONE), TOP_P, MIN_P, TEMP]),
    "typical_then_greedy": (".typical_p = 0.3f, .temperature = -1", [TOP_K, ("typical", 0.3, ONE), ("temp", 0.0)]),
    "xtc": (".xtc_probability = 1", [TOP_K, TOP_P, MIN_P, ("xtc", 1.0, 0.1, ONE, SEED), TEMP]),
    "dynamic": (".dynamic_range = 0.5f, .dynamic_exponent = 2", [TOP_K, TOP_P, MIN_P, ("temp_ext", 0.8, 0.5, 2.0)]),
    "penalties": (OUR_PENALTIES, [PENALTIES, *DEFAULTS]),
    "late_penalties": (OUR_PENALTIES + ', .order = "top_k;temperature;penalties"', [TOP_K, TEMP, PENALTIES]),
    "rewards": (".presence_penalty = -3, .penalty_last_n = 9", [("penalties", 9, 1.0, 0.0, -3.0), *DEFAULTS]),
    "dry": ('.dry_multiplier = 0.8f, .order = "dry"', [dry(-1, b"\n", b":", b'"', b"*")]),
    "dry_window": (
        '.dry_multiplier = 0.8f, .dry_last_n = 30, .dry_breakers = (const char *[]){"e", 0}',
        [dry(30, b"e"), *DEFAULTS],
    ),
    "biases": (
        ".biases = (infer_bias[]){{300, 4}, {301, -INFINITY}, {302, -2}}, .bias_count = 3",
        [("logit_bias", SIZE, 3, BIASES.ctypes), *DEFAULTS],
    ),
    "mirostat_1": (".mirostat = 1, .mirostat_tau = 2", [TEMP, ("mirostat", SIZE, SEED, 2.0, 0.1, 100)]),
    "mirostat_2": (".mirostat = 2", [TEMP, ("mirostat_v2", SEED, 5.0, 0.1)]),
    "infill": ('.order = "top_k;top_p;infill"', [TOP_K, TOP_P, ("infill", VOCABULARY)]),
}

SHIM = """
#define INFER_IMPLEMENTATION
#include "infer.h"
const infer_sampling cases[] = {%s};
void *open_tokenizer(const char *path) { return infer_tokenizer_new(infer_gguf_open(path, 0, 0), 0, 0); }
int narrow(void *tokenizer, int index, const float *logits, const int32_t *history, int count, float *kept) {
    static infer__candidate candidates[512];
    static float by_token[512];
    infer__sampler_room room = {512, candidates, by_token};
    float drift = 0;
    infer__decision choice = {&room, {logits}, .history = history, .history_count = count, .mirostat_drift = &drift};
    infer__heap heap = {0};
    infer__sampler sampler;
    infer__shortlist list;
    if (!infer__sampler_init(&sampler, &heap, &cases[index], tokenizer, 512, 0)) return 0;
    if (!infer__sampler_shortlist(&sampler, &choice, &list, 0)) return 0;
    for (uint32_t i = 0; i < list.count; i++) kept[list.at[i].token] = list.at[i].logit;
    return 1;
}
"""


class TokenArray(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("size", c_size_t), ("selected", ctypes.c_int64), ("sorted", ctypes.c_bool))


class ModelParams(ctypes.Structure):
    _fields_ = (("opaque", ctypes.c_uint64 * 32),)


def pointer_from(library, name, *arguments):
    function = getattr(library, name)
    function.restype = c_void_p
    return c_void_p(function(*arguments))


def their_logits(llama, vocabulary, chain, logits, history):
    data = np.zeros(SIZE, TOKEN_DATA)
    data["id"], data["logit"] = np.arange(SIZE), logits
    array = TokenArray(data.ctypes.data, SIZE, -1, False)
    for name, *given in chain:
        arguments = [vocabulary if a is VOCABULARY else c_float(a) if isinstance(a, float) else a for a in given]
        sampler = pointer_from(llama, "llama_sampler_init_" + name, *arguments)
        for token in history:
            llama.llama_sampler_accept(sampler, c_int32(token))
        llama.llama_sampler_apply(sampler, ctypes.byref(array))
        llama.llama_sampler_free(sampler)
    first = (array.data - data.ctypes.data) // TOKEN_DATA.itemsize
    kept = np.full(SIZE, -np.inf)
    kept[data["id"][first : first + array.size]] = data["logit"][first : first + array.size]
    return kept


def softmax(logits):
    weights = np.exp(logits.astype(np.float64) - logits.max())
    return weights / weights.sum()


def main():
    tool, data = shutil.which("llama-quantize"), os.environ.get("INFER_TEST_DATA")
    if not tool or not data:
        print("skip samplers: they need llama.cpp on the PATH, and INFER_TEST_DATA")
        return 0
    path = str(Path(data) / "models/stories260K.gguf").encode()
    llama = ctypes.CDLL(str(Path(tool).resolve().parents[1] / "lib/libllama.so"))
    quiet = ctypes.CFUNCTYPE(None, ctypes.c_int, c_char_p, c_void_p)(lambda *_: None)
    llama.llama_log_set(quiet, None)
    llama.llama_backend_init()
    llama.llama_model_default_params.restype = ModelParams
    model = pointer_from(llama, "llama_model_load_from_file", path, llama.llama_model_default_params())
    vocabulary = pointer_from(llama, "llama_model_get_vocab", model)
    with tempfile.TemporaryDirectory() as folder:
        source = SHIM % ", ".join("{" + settings + "}" for settings, _ in CASES.values())
        flags = ["-shared", "-fPIC", "-DINFER_NO_VULKAN", f"-I{ROOT}", "-xc", "-", "-o", f"{folder}/shim.so", "-lm"]
        subprocess.run([os.environ.get("CC", "cc"), *flags], input=source.encode(), check=True)
        shim = ctypes.CDLL(f"{folder}/shim.so")
    tokenizer = pointer_from(shim, "open_tokenizer", path)

    failed = False
    for index, (name, (_, chain)) in enumerate(CASES.items()):
        random, worst = np.random.default_rng(index), 0.0
        for _ in range(ROUNDS):
            logits = (random.normal(size=SIZE) * random.uniform(1, 5)).astype(np.float32)
            words = [*np.argsort(-logits)[:6], 13]  # likely tokens and a line break
            phrases = [random.choice(words, random.integers(1, 7)) for _ in range(4)]
            history = np.concatenate([phrases[i] for i in random.integers(0, 4, 30)]).astype(np.int32)
            ours = np.full(SIZE, -np.inf, np.float32)
            assert shim.narrow(tokenizer, index, logits.ctypes, history.ctypes, len(history), ours.ctypes)
            theirs = their_logits(llama, vocabulary, chain, logits, history)
            worst = max(worst, np.abs(softmax(ours) - softmax(theirs)).max())
        print(f"ok   sampler_{name}" if worst < 1e-5 else f"    off by {worst:.2g}\nFAIL sampler_{name}")
        failed |= not worst < 1e-5
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
