#!/usr/bin/env python3
"""Compares `infer quantize` and `infer perplexity` with llama.cpp's tools, and reads the parts that it splits a model
into. The mixes are checked on made-up models with a few rows in each matrix, and the rest on stories260K."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import gguf
import numpy as np
from support.report import SkipError, passes

INFER = os.environ.get("INFER", Path(__file__).resolve().parents[2] / "build" / "infer")
MIXES = "Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K_S Q3_K_M Q3_K_L Q4_K_S Q4_K_M Q5_K_S Q5_K_M Q6_K IQ4_NL IQ4_XS BF16"
# name: (layers, heads for each key head, experts, the width of ffn_down, whether the output matrix is the embedding)
SHAPES = {"dense": (17, 4, 0, 256, False), "experts": (8, 1, 8, 288, True), "four_experts": (8, 2, 4, 256, False)}


def run(*command):
    done = subprocess.run(command, capture_output=True, check=True)
    return (done.stdout + done.stderr).decode(errors="replace")


def finish(writer, tensors):
    for name, data in tensors.items():
        writer.add_tensor(name, data)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_model(path, shape):
    layers, group, experts, hidden, is_tied = shape
    stack, suffix = ((experts,), "_exps") if experts else ((), "")
    shapes = {"token_embd": (8, 256), "output_norm": (256,)} | ({} if is_tied else {"output": (8, 256)})
    for i in range(layers):
        shapes |= {f"blk.{i}.attn_{name}": (4, 256) for name in ("q", "k", "v", "output")}
        shapes |= {f"blk.{i}.ffn_up{suffix}": (*stack, 4, 256), f"blk.{i}.ffn_down{suffix}": (*stack, 4, hidden)}
        shapes |= {f"blk.{i}.ffn_gate_inp": (experts, 256)} if experts else {}
    random = np.random.default_rng(1)
    tensors = {f"{name}.weight": random.standard_t(8, size).astype(np.float32) / 50 for name, size in shapes.items()}
    writer = gguf.GGUFWriter(path, "llama")
    sizes = {"block_count": layers, "context_length": 64, "embedding_length": 256, "feed_forward_length": hidden}
    sizes |= {"attention.head_count": 4, "attention.head_count_kv": 4 // group}
    for key, value in (sizes | {"expert_count": experts, "expert_used_count": experts // 4}).items():
        writer.add_uint32(f"llama.{key}", value)
    writer.add_layer_norm_rms_eps(1e-5)
    finish(writer, tensors)
    return tensors


def write_importance(path, tensors):
    random = np.random.default_rng(2)
    shapes = {name: (*data.shape[:-2], 1, data.shape[-1]) for name, data in tensors.items() if name.startswith("blk.")}
    importance = {name: random.lognormal(size=shape).astype(np.float32) for name, shape in shapes.items()}
    entries = {}
    for name, sums in importance.items():
        entries[f"{name}.in_sum2"] = sums.reshape(-1, sums.shape[-1])
        entries[f"{name}.counts"] = np.ones((sums.size // sums.shape[-1], 1), np.float32)
    writer = gguf.GGUFWriter(path, "imatrix")
    writer.add_array("imatrix.datasets", ["random"])
    writer.add_uint32("imatrix.chunk_count", 1)
    writer.add_uint32("imatrix.chunk_size", 1)
    finish(writer, entries)
    return importance


def read_result(path, tensors, importance):
    """The file's types, and its squared error."""
    reader, error = gguf.GGUFReader(path), 0.0
    for tensor in reader.tensors:
        misses = gguf.dequantize(np.array(tensor.data), tensor.tensor_type) - tensors[tensor.name]
        error += (importance.get(tensor.name, 1) * misses**2).sum(dtype=np.float64)
    types = {tensor.name: tensor.tensor_type.name for tensor in reader.tensors}
    return types | {"file": reader.fields["general.file_type"].contents()}, error


def check_mixes(shape, has_importance, scratch):
    model, ours, theirs, sums = (scratch / f"{name}.gguf" for name in ("model", "ours", "theirs", "sums"))
    tensors = write_model(model, shape)
    importance = write_importance(sums, tensors) if has_importance else {}
    options = ["--imatrix", sums] if has_importance else []
    for mix in MIXES.split() + ["Q2_K_S"] * has_importance:
        run(INFER, "quantize", *options, model, ours, mix)
        run("llama-quantize", *options, model, theirs, mix, "1")
        (our_types, our_error), (types, error) = (read_result(path, tensors, importance) for path in (ours, theirs))
        assert our_types == types, f"{mix} differs in {sorted(our_types.items() - types.items())[:4]}"
        assert our_error <= error * (1 + 1e-6), f"{mix} has {our_error / error:.4f} times the squared error"


def outside_data():
    if "INFER_TEST_DATA" not in os.environ:
        raise SkipError("INFER_TEST_DATA is not set")
    data = Path(os.environ["INFER_TEST_DATA"])
    return data / "models" / "stories260K.gguf", data / "text" / "wikitext-2-test-head.raw"


def figure(label, output):
    return float(re.search(label + r" *[=:] +([-+.e\d]+)", output)[1])


def flushing(program, scratch):
    """The command for one of llama.cpp's programs, made to write out its log before it exits."""
    library = scratch / "flush_log.so"
    run("cc", "-shared", "-fPIC", Path(__file__).parent / "support" / "flush_log.c", "-o", library)
    return ["env", f"LD_PRELOAD={library}", program]


def check_perplexity(scratch):
    model, text = outside_data()
    small, logits = scratch / "small.gguf", scratch / "logits"
    options = ["-f", text, "-c", "128", "--chunks", "8", "-t", "1"]
    run(INFER, "quantize", model, small, "Q4_0")
    peer = [*flushing("llama-perplexity", scratch), *options, "--kl-divergence-base", logits]
    their_base = figure("estimate: PPL", run(*peer, "-m", model))
    theirs = figure("Mean +KLD", run(*peer, "-m", small, "--kl-divergence"))
    ours = run(INFER, "perplexity", "-m", small, *options, "--device", "cpu", "--kl-base", model)
    assert abs(figure("Base PPL", ours) / their_base - 1) < 0.005
    assert abs(figure("Mean KLD", ours) / theirs - 1) < 0.05


def check_both_forms_of_importance(scratch):
    model, text = outside_data()
    weights = []
    for form in ("gguf", "dat"):
        sums, small = scratch / f"sums.{form}", scratch / "small.gguf"
        run(
            "llama-imatrix",
            "-m",
            model,
            "-f",
            text,
            "-c",
            "128",
            "--chunks",
            "2",
            "-t",
            "1",
            "--output-format",
            form,
            "-o",
            sums,
        )
        assert sums.read_bytes().startswith(b"GGUF") == (form == "gguf")
        run(INFER, "quantize", "--imatrix", sums, model, small, "IQ4_NL")
        weights.append(
            np.concatenate([tensor.data.view(np.uint8).ravel() for tensor in gguf.GGUFReader(small).tensors])
        )
    assert (weights[0] == weights[1]).mean() > 0.999


def check_split_model(scratch):
    model, _ = outside_data()
    run("llama-gguf-split", "--split-max-tensors", "20", "--no-tensor-first-split", model, scratch / "part")
    for path, output in ((model, "whole"), (scratch / "part-00001-of-00004.gguf", "joined")):
        run(INFER, "logits", "-m", path, "--device", "cpu", "--ids", "1,2,3", "-o", scratch / output)
    assert (scratch / "whole").read_bytes() == (scratch / "joined").read_bytes()


def main():
    checks = [(f"mixes_{name}", check_mixes, shape, False) for name, shape in SHAPES.items()]
    checks += [(f"mixes_{name}_with_importance", check_mixes, SHAPES[name], True) for name in ("dense", "experts")]
    checks += [("perplexity_and_divergence", check_perplexity), ("split_model", check_split_model)]
    checks += [("both_forms_of_importance", check_both_forms_of_importance)]
    with tempfile.TemporaryDirectory() as scratch:
        results = [passes(*check, Path(scratch)) for check in checks]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
