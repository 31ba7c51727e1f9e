#!/usr/bin/env python3
"""llama.cpp runs what the trainer writes, with the trainer's own tokens and logits. Needs build/test_train."""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from accuracy import LlamaCpp, mean_divergence
from support.report import passes
from support.serving import INFER, ROOT

TINY = ROOT / "models/tiny.gguf"


def run(*command, **keywords):
    return subprocess.run(command, capture_output=True, check=True, **keywords).stdout


def peer_ids(model, text):
    return json.loads(run("llama-tokenize", "-m", model, "-f", text, "--ids", "--no-escape", "--log-disable"))


def trainer_agrees(peer, folder):
    run(INFER.with_name("test_train"), folder)
    ids = np.fromfile(folder / "ids", np.int32).tolist()
    assert peer_ids(folder / "model.gguf", folder / "text") == ids
    own = np.fromfile(folder / "logits", np.float32).reshape(64, -1)
    difference = np.abs(own - peer.logits(folder / "model.gguf", ids[: len(own)], own.shape[1])).max()
    print(f"    the logits differ by at most {difference:.1e}")
    assert difference < 5e-3, "llama.cpp's 16-bit cache does not explain that"


def recipe_gives_its_text(_, folder):
    text = run(sys.executable, ROOT / "models/tiny/text.py")
    (folder / "tiny.txt").write_bytes(text[:20_000])
    assert f"'{run('cksum', input=text).decode().strip()}'" in (ROOT / "models/tiny/recipe.sh").read_text()


def tiny_model_agrees(peer, folder):
    ids = json.loads(run(INFER, "tokenize", "-m", TINY, "-f", folder / "tiny.txt"))
    assert peer_ids(TINY, folder / "tiny.txt") == ids
    ids = ids[:256]
    run(INFER, "logits", "-m", TINY, "--device", "reference", "--ids", json.dumps(ids), "-o", folder / "logits")
    own = np.fromfile(folder / "logits", np.float32).reshape(len(ids), -1)
    divergence = mean_divergence(own, peer.logits(TINY, ids, own.shape[1]))
    print(f"    mean KL divergence {divergence:.1e}")
    assert divergence < 1e-3


def tiny_model_chats(*_):
    reply = run("llama-simple-chat", "-m", TINY, "-c", "256", input=b"What is the capital of Japan?\n", timeout=60)
    assert b"The capital of Japan is Tokyo." in reply, reply


def main():
    peer = LlamaCpp(Path(shutil.which("llama-tokenize")).resolve().parents[1] / "lib/libllama.so.0", 1)
    checks = trainer_agrees, recipe_gives_its_text, tiny_model_agrees, tiny_model_chats
    with tempfile.TemporaryDirectory() as folder:
        results = [passes(f"training_{check.__name__}", check, peer, Path(folder)) for check in checks]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
