#!/usr/bin/env python3
"""Converts published models with `infer convert`, and compares what infer.h makes of them with Transformers: GPT-2's
logits, a sentence model's embeddings and a cross-encoder's scores. Downloads 530 MB from Hugging Face."""

import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
from conversion import INFER, run
from huggingface_hub import snapshot_download
from logits import compare
from support.report import SkipError, passes

QUERY = "Who has the right to an education?"


def read_data(name):
    if not os.environ.get("INFER_TEST_DATA"):
        raise SkipError("INFER_TEST_DATA is not set")
    return (Path(os.environ["INFER_TEST_DATA"]) / "text" / name).read_text("utf-8")


def texts():
    lines = [line.strip()[:900] for line in read_data("wikitext-2-test-head.raw").splitlines() if line.strip()]
    return [*lines[:12], "Everyone has the right to education.", "Café naïve, 模型 and ΩMEGA!", "a"]


def embed(folder, scratch, *options):
    run(INFER, "convert", folder, scratch / "f16.gguf")
    (scratch / "texts").write_text("\n".join(texts()), "utf-8")
    command = [INFER, "embed", "-m", scratch / "f16.gguf", "-f", scratch / "texts", "--device", "cpu", *options]
    return run(*command).decode().splitlines()


def check_logits(folder, scratch):
    text = read_data("wikitext-2-test-head.raw")[:700]
    ids = transformers.AutoTokenizer.from_pretrained(folder).encode(text)
    compare(folder, ids, [("cpu", 64, 1e-5)], scratch)
    assert json.loads(run(INFER, "tokenize", "-m", scratch / "f32.gguf", "-p", text)) == ids


def check_embeddings(folder, scratch):
    """Pooled as Sentence Transformers does for this model: the mean over the tokens."""
    batch = transformers.AutoTokenizer.from_pretrained(folder)(texts(), padding=True, return_tensors="pt")
    states = transformers.AutoModel.from_pretrained(folder)(**batch).last_hidden_state
    expected = torch.nn.functional.normalize((states * batch["attention_mask"][..., None]).sum(1)).numpy()
    cosine = (expected * np.array([json.loads(line) for line in embed(folder, scratch)])).sum(1).min()
    print(f"    the least cosine is {cosine:.7f}")
    assert cosine > 0.9999


def check_scores(folder, scratch):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    batch = tokenizer([QUERY] * len(texts()), texts(), padding=True, return_tensors="pt")
    expected = transformers.AutoModelForSequenceClassification.from_pretrained(folder)(**batch).logits[:, 0].numpy()
    found = np.array([float(line.split()[0]) for line in embed(folder, scratch, "-q", QUERY)])
    error = np.abs(found - expected).max()
    print(f"    scores from {expected.min():.2f} to {expected.max():.2f} are off by at most {error:.4f}")
    assert error < 0.02


CHECKS = {
    "distilbert/distilgpt2": check_logits,
    "sentence-transformers/all-MiniLM-L6-v2": check_embeddings,
    "cross-encoder/ms-marco-MiniLM-L6-v2": check_scores,
}


def check(name, scratch):
    try:
        folder = snapshot_download(name, allow_patterns=["*.json", "model.safetensors"], ignore_patterns=["onnx/*"])
    except OSError as error:
        raise SkipError(f"{name} could not be downloaded") from error
    CHECKS[name](folder, scratch)


def main():
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_grad_enabled(False)
    failed = False
    for name in CHECKS:
        with tempfile.TemporaryDirectory() as scratch:
            failed |= not passes(f"real_{name.split('/')[1]}", check, name, Path(scratch))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
