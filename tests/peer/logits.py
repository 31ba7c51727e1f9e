#!/usr/bin/env python3
"""Compares `infer logits` with Transformers at every position: on tiny random models of each architecture and kind of
rotation, and on the real model in INFER_TEST_MODEL."""

import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
from conversion import CASES, INFER, run, save_model, save_tokenizer
from support.report import passes

# (device, batch size, greatest mean KL divergence)
TINY_PATHS = [("reference", 64, 1e-9), ("cpu", 1, 1e-5), ("cpu", 200, 1e-5)]
REAL_PATHS = [("reference", 512, 1e-5), ("cpu", 512, 1e-5)]


def mean_divergence(expected, found):
    expected, found = (torch.log_softmax(logits, -1, dtype=torch.float64) for logits in (expected, found))
    return (expected.exp() * (expected - found)).sum(-1).mean().item()


def compare(folder, ids, paths, scratch):
    with torch.no_grad():
        peer = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        expected = peer(torch.tensor([ids])).logits[0]
    model, ids_file, output = scratch / "f32.gguf", scratch / "ids.json", scratch / "logits"
    run(INFER, "convert", folder, model, "--outtype", "f32")
    ids_file.write_text(json.dumps(ids))
    for device, batch, limit in paths:
        run(INFER, "logits", "-m", model, "--ids-file", ids_file, "--device", device, "-b", str(batch), "-o", output)
        divergence = mean_divergence(expected, torch.from_numpy(np.fromfile(output, np.float32)).view_as(expected))
        print(f"    {device} at -b {batch}: mean KL divergence {divergence:.1e}")
        assert divergence < limit, f"the limit is {limit}"


def check_tiny(case, scratch):
    family, tokenizer_kind, dtype, settings = case
    save_model(family, dtype, settings, save_tokenizer(tokenizer_kind, scratch), scratch)
    compare(scratch, np.random.default_rng(1).integers(600, size=200).tolist(), TINY_PATHS, scratch)


def check_real(folder, scratch):
    text = (Path(os.environ["INFER_TEST_DATA"]) / "text" / "wikitext-2-test-head.raw").read_text("utf-8")
    ids = transformers.AutoTokenizer.from_pretrained(folder).encode(text[:8000])[:512]
    assert len(ids) == 512
    compare(folder, ids, REAL_PATHS, scratch)


def main():
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    checks = [(name, check_tiny, case) for name, case in CASES.items()]
    if os.environ.get("INFER_TEST_MODEL") and os.environ.get("INFER_TEST_DATA"):
        checks.append(("real_model", check_real, os.environ["INFER_TEST_MODEL"]))
    else:
        print("skip logits_real_model: INFER_TEST_MODEL or INFER_TEST_DATA is not set")
    failed = False
    for name, check, subject in checks:
        with tempfile.TemporaryDirectory() as scratch:
            failed |= not passes(f"logits_{name}", check, subject, Path(scratch))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
