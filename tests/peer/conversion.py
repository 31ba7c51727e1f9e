#!/usr/bin/env python3
"""Converts tiny models that Transformers saved. llama.cpp must get the same tokens and logits from the result, and
PyPI's gguf must read from it what `infer info` does."""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import gguf
import numpy as np
import torch
import transformers
from support.report import passes
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

ROOT = Path(__file__).resolve().parents[2]
INFER = ROOT / "build" / "infer"
CORPUS = Path(json.__file__).read_text()
PROMPT = "Decoding 12345 JSON objects, it's said,  returns\n\n    the Python value: caf\u00e9 \u6a21\u578b for a file."
MARK = "\u2581"
WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|%s| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"

# llama.cpp's attention rounds through f16. A dropped rope setting gives an error of 0.4 or more.
TOLERANCE = 0.005

ORIGINAL = {"original_max_position_embeddings": 64}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, **ORIGINAL}
YARN = {"rope_type": "yarn", "factor": 4.0, **ORIGINAL}
CASES = {
    "llama_tied": ("Llama", "smollm", torch.bfloat16, {"tie_word_embeddings": True}),
    "llama3_rope": ("Llama", "llama-bpe", torch.float16, {"rope_parameters": {**LLAMA3, "rope_theta": 5e5}}),
    "llama_biases": ("Llama", "gpt-2", torch.float32, {"attention_bias": True, "mlp_bias": True}),
    "llama_linear": ("Llama", "prepend", torch.float32, {"rope_parameters": {"rope_type": "linear", "factor": 4.0}}),
    "mistral": ("Mistral", "metaspace", torch.bfloat16, {"head_dim": 64, "sliding_window": None}),
    "qwen2_yarn": ("Qwen2", "qwen2", torch.bfloat16, {"rope_parameters": YARN}),
    "qwen3_yarn_factor": ("Qwen3", "qwen2", torch.bfloat16, {"rope_parameters": {**YARN, "attention_factor": 1.3}}),
}


def run(*command):
    return subprocess.run(command, check=True, capture_output=True).stdout


def byte_level_tokenizer(kind):
    first = {
        "smollm": pre_tokenizers.Digits(individual_digits=True),
        "llama-bpe": pre_tokenizers.Split(Regex(WORDS % r"\p{N}{1,3}"), "isolated"),
        "qwen2": pre_tokenizers.Split(Regex(WORDS % r"\p{N}"), "isolated"),
    }.get(kind)
    last = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=kind in ("gpt-2", "smollm"))
    tokenizer = Tokenizer(models.BPE(ignore_merges=kind == "llama-bpe"))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([first, last]) if first else last
    trainer = trainers.BpeTrainer(vocab_size=600, initial_alphabet=last.alphabet(), show_progress=False)
    tokenizer.train_from_iterator([CORPUS], trainer)
    return tokenizer


def sentencepiece_tokenizer(kind):
    tokenizer = Tokenizer(models.BPE(byte_fallback=True, unk_token="<unk>"))
    if kind == "prepend":
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend(MARK), normalizers.Replace(" ", MARK)])
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    special = ["<unk>", *(f"<0x{byte:02X}>" for byte in range(256))]
    trainer = trainers.BpeTrainer(vocab_size=600, special_tokens=special, show_progress=False)
    tokenizer.train_from_iterator(CORPUS.splitlines(), trainer)
    return tokenizer


def save_tokenizer(kind, folder):
    is_sentencepiece = kind in ("prepend", "metaspace")
    tokenizer = sentencepiece_tokenizer(kind) if is_sentencepiece else byte_level_tokenizer(kind)
    tokenizer.add_special_tokens(["<s>", "</s>"])
    if is_sentencepiece or kind == "llama-bpe":
        tokenizer.post_processor = processors.TemplateProcessing(
            single="<s> $A", special_tokens=[("<s>", tokenizer.token_to_id("<s>"))]
        )
    wrapped = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>")
    wrapped.chat_template = "{{ messages[0].content }}\n"
    wrapped.save_pretrained(folder)
    return tokenizer.encode(PROMPT).ids


def save_model(family, dtype, settings, ids, folder):
    """Returns the last position's logits."""
    shape = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "vocab_size": 640}
    attention = {"num_attention_heads": 2, "num_key_value_heads": 1, "max_position_embeddings": 256}
    config = getattr(transformers, f"{family}Config")(**shape, **attention, **settings)
    model = getattr(transformers, f"{family}ForCausalLM")(config).eval()
    torch.manual_seed(1)
    with torch.no_grad():
        for name, weights in model.named_parameters():
            weights.copy_(weights.normal_(1 if "norm" in name else 0, 0.15).to(dtype))
        logits = model(torch.tensor([ids])).logits[0, -1].numpy()
    model.to(dtype).save_pretrained(folder, max_shard_size="200KB")
    return logits


def check_gguf_reads(path):
    ours = json.loads(run(INFER, "info", "-m", path, "-o", "json"))
    theirs = gguf.GGUFReader(path)
    fields = {key: field for key, field in theirs.fields.items() if not key.startswith("GGUF.")}
    assert list(fields) == list(ours["metadata"]), "the keys differ"
    for key, field in fields.items():
        value = ours["metadata"][key]
        if field.types[-1] == gguf.GGUFValueType.FLOAT32:
            value = np.float32(value).tolist()
        assert field.contents() == value, key
    listed = [[t.name, t.tensor_type.name, t.shape.tolist(), t.n_bytes] for t in theirs.tensors]
    assert listed == [list(tensor.values()) for tensor in ours["tensors"]], "the tensors differ"


def check_q8_0_equals_llama_quantize(folder):
    run(INFER, "convert", folder, folder / "ours.gguf", "--outtype", "q8_0")
    run("llama-quantize", folder / "f32.gguf", folder / "theirs.gguf", "Q8_0", "1")
    ours, theirs = (
        {tensor.name: tensor.data.tobytes() for tensor in gguf.GGUFReader(folder / name).tensors}
        for name in ("ours.gguf", "theirs.gguf")
    )
    assert ours == theirs, "Q8_0 differs from llama-quantize's"


def check(case, folder):
    family, tokenizer_kind, dtype, settings = case
    ids = save_tokenizer(tokenizer_kind, folder)
    expected = save_model(family, dtype, settings, ids, folder)
    model = folder / "f32.gguf"
    run(INFER, "convert", folder, model, "--outtype", "f32")
    check_gguf_reads(model)
    check_q8_0_equals_llama_quantize(folder)
    flags = ["-t", "1", "-ngl", "0", "-fa", "off", "--no-escape", "--save-logits", "--logits-output-dir", folder]
    run("llama-debug", "-m", model, "-p", PROMPT, *flags)
    assert np.fromfile(folder / "llamacpp-f32-tokens.bin", np.int32).tolist() == ids, "the tokens differ"
    error = np.linalg.norm(np.fromfile(folder / "llamacpp-f32.bin", np.float32) - expected) / np.linalg.norm(expected)
    assert error < TOLERANCE, f"the logits differ by {error:.4f} of their norm"


def main():
    if not shutil.which("llama-debug"):
        print("skip conversion: llama.cpp is not on the PATH")
        return 0
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)
    failed = False
    for name, case in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            failed |= not passes(name, check, case, Path(folder))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
