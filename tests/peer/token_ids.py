#!/usr/bin/env python3
"""Compares `infer tokenize` with llama-tokenize and with Hugging Face's tokenizers."""

import json
import lzma
import os
import random
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import gguf
from support.report import SkipError, passes
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, trainers

INFER = Path(__file__).resolve().parents[2] / "build" / "infer"

# gpt-4o, pixtral and bert-bge are left to the other checks: llama.cpp departs from those models on combining marks.
# So is glm4, whose whole words b9222 does not take as they are.
VOCABULARIES = ["llama-spm", "gpt-2", "llama-bpe", "qwen2", "starcoder", "deepseek-coder", "deepseek-v3"]

# The expressions in the models' own tokenizer.json files.
CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
PREFIX = r"[^\r\n\p{L}\p{N}]?"
UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
NOT_HAN = r"[^\p{Han}]"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
EXPRESSIONS = {
    "gpt-2": [GPT2],
    "smollm": [r"\p{N}", GPT2],
    "llama-bpe": [CONTRACTION + "|" + PREFIX + r"\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + SPACES],
    "qwen2": [CONTRACTION + "|" + PREFIX + r"\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + SPACES],
    "qwen35": [CONTRACTION + "|" + PREFIX + r"[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|" + SPACES],
    "gpt-4o": [
        f"{PREFIX}{UPPER}*{LOWER}+{CONTRACTION}?|{PREFIX}{UPPER}+{LOWER}*{CONTRACTION}?|"
        r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|" + SPACES
    ],
    "kimi-k2": [
        r"\p{Han}+|"
        f"{PREFIX}[{UPPER}&&{NOT_HAN}]*[{LOWER}&&{NOT_HAN}]+{CONTRACTION}?|"
        f"{PREFIX}[{UPPER}&&{NOT_HAN}]+[{LOWER}&&{NOT_HAN}]*{CONTRACTION}?|"
        r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + SPACES
    ],
    "tekken": [f"{PREFIX}{UPPER}*{LOWER}+|{PREFIX}{UPPER}+{LOWER}*|" r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|" + SPACES],
    "deepseek-v3": [
        r"\p{N}{1,3}",
        r"[\x{4e00}-\x{9fa5}\x{3040}-\x{30ff}]+",
        r"[!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|" + SPACES,
    ],
    "deepseek-coder": [r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", r"[\x{800}-\x{9fa5}\x{ac00}-\x{d7ff}]+", r"\p{N}"],
    "deepseek-llm": [
        r"[\r\n]",
        r"\s?[\p{Lu}\p{Ll}\p{Lt}]+",  # which the model spells out as ranges
        r"\s?[!-/:-~\x{ff01}-\x{ff0f}\x{ff1a}-\x{ff5e}\x{2018}-\x{201f}\x{3000}-\x{3002}]+",
        r"\s+$",
        r"[\x{800}-\x{9fa5}\x{ac00}-\x{d7ff}]+",
        r"\p{N}+",
    ],
}
EXPRESSIONS["glm4"] = EXPRESSIONS["llama-bpe"]

# A character of every class, and each string that some expression singles out.
ATOMS = [
    *"aAzZs7 \t\n\r.'/+_\0\x0b\x1c\x85\xa0\xe9\xc9\xb2\u0100\u0101\u0130\u01c5\u02b0\u0301\u03a3\u0663\u093e\u0bca",
    *"\u17b6\u200d\u2028\u2260\u2581\u3000\u3002\u3042\u304c\u4e2d\ud55c\uf900\ufffd\U0001f600\U00010400",
    *["  ", "'s", "'T", "'re", "'VE", "'ll", "'Ll", "'m", "'d", "1234", "\r\n", "word", "WORD"],
]


def folder(variable):
    if not os.environ.get(variable):
        raise SkipError(f"{variable} is not set")
    return Path(os.environ[variable])


def shared_texts():
    texts = folder("INFER_TEST_DATA") / "text"
    paths = [*sorted(texts.glob("udhr/*.txt")), texts / "wikitext-2-test-head.raw"]
    return "".join(path.read_bytes().decode() for path in paths)


def random_text():
    return "".join(random.Random(1).choices(ATOMS, k=30_000))


def run_tokenizer(program, model, text, *flags):
    path = Path(model).with_suffix(".txt")
    path.write_bytes(text.encode())
    command = [*program, "-m", model, "-f", path, "--ids", "--no-escape", "--log-disable", *flags]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)


def expect(model, text, expected, *flags):
    ids = run_tokenizer([INFER, "tokenize"], model, text, *flags)
    at = next((i for i, token in enumerate(expected) if ids[i : i + 1] != [token]), len(expected))
    assert expected, "the peer gave no tokens"
    assert ids == expected, f"from token {at}: {ids[at : at + 8]}, not {expected[at : at + 8]}"


def write_vocabulary(path, model, tokens, kinds=None, pre=None, merges=None):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model(model)
    writer.add_token_list(tokens)
    if kinds:
        writer.add_token_types(kinds)
    if pre:
        writer.add_tokenizer_pre(pre)
    if merges:
        writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()


def train(tokenizer, trainer, text):
    """Returns the trained model as tokenizer.json has it."""
    tokenizer.train_from_iterator((text[i : i + 50] for i in range(0, len(text), 50)), trainer)
    return json.loads(tokenizer.to_str())["model"]


def by_id(vocabulary):
    return sorted(vocabulary, key=vocabulary.get)


def same_as_llama_cpp(name, model):
    if not shutil.which("llama-tokenize"):
        raise SkipError("llama-tokenize is not on the PATH")
    model.write_bytes(lzma.decompress((folder("INFER_TEST_DATA") / "vocab" / f"{name}.gguf.xz").read_bytes()))
    text = shared_texts() + "a<s> b<|endoftext|><|im_start|>c <think>\n<|eot_id|>[PAD151646]d"
    expect(model, text, run_tokenizer(["llama-tokenize"], model, text))


def same_as_expression(name, model):
    """The merges are learnt from uncut text, so a cut in the wrong place changes the ids."""
    text = random_text()
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    peer = Tokenizer(models.BPE(ignore_merges=name in ("llama-bpe", "glm4", "tekken")))
    peer.pre_tokenizer = to_bytes
    trainer = trainers.BpeTrainer(vocab_size=6000, initial_alphabet=to_bytes.alphabet(), show_progress=False)
    trained = train(peer, trainer, text)
    splits = [pre_tokenizers.Split(Regex(expression), "isolated") for expression in EXPRESSIONS[name]]
    peer.pre_tokenizer = pre_tokenizers.Sequence([*splits, to_bytes])
    write_vocabulary(model, "gpt2", by_id(trained["vocab"]), pre=name, merges=trained["merges"])
    expect(model, text, peer.encode(text).ids, "--no-bos")


def gemma4_same_as_tokenizers(model):
    byte_tokens = [f"<0x{byte:02X}>" for byte in range(256)]
    peer = Tokenizer(models.BPE(byte_fallback=True))
    peer.normalizer = normalizers.Replace(" ", "\u2581")
    trainer = trainers.BpeTrainer(vocab_size=3000, special_tokens=byte_tokens, show_progress=False)
    trained = train(peer, trainer, random_text())
    tokens = by_id(trained["vocab"])
    kinds = [gguf.TokenType.BYTE if token in byte_tokens else gguf.TokenType.NORMAL for token in tokens]
    write_vocabulary(model, "gemma4", tokens, [int(kind) for kind in kinds], merges=trained["merges"])
    text = random_text() + " characters with no token: \u0416\U0001f999"
    expect(model, text, peer.encode(text).ids, "--no-bos")


def wordpiece_same_as_tokenizers(model):
    cased_and_accented = [*range(0x80, 0x528), *range(0x1E00, 0x2000)]
    text = shared_texts() + random_text() + " ".join(["", "a" * 100, "a" * 101, *map(chr, cased_and_accented)])
    text = text.replace("\u2581", "")  # GGUF cannot tell this character from its mark for the start of a word
    peer = Tokenizer(models.WordPiece(unk_token="[UNK]"))
    peer.normalizer = normalizers.BertNormalizer()
    peer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    specials = [f"[unused{i}]" for i in range(100)] + ["[UNK]", "[CLS]", "[SEP]"]
    trainer = trainers.WordPieceTrainer(vocab_size=8000, special_tokens=specials, show_progress=False)
    tokens = by_id(train(peer, trainer, text)["vocab"])
    write_vocabulary(model, "bert", [token[2:] if token.startswith("##") else "\u2581" + token for token in tokens])
    text += " un\u0e81known"
    expect(model, text, [101, *peer.encode(text).ids, 102])


def smollm2_same_as_tokenizers(model):
    source = folder("INFER_TEST_MODEL")
    text = shared_texts() + random_text() + "\x04<|im_start|>user\nHi <|im_end|>\n"
    subprocess.run([INFER, "convert", source, model], check=True, capture_output=True)
    expect(model, text, Tokenizer.from_file(str(source / "tokenizer.json")).encode(text).ids)


def main():
    checks = {f"{name}_same_as_llama_cpp": partial(same_as_llama_cpp, name) for name in VOCABULARIES}
    checks |= {f"{name}_same_as_its_expression": partial(same_as_expression, name) for name in EXPRESSIONS}
    for check in (gemma4_same_as_tokenizers, wordpiece_same_as_tokenizers, smollm2_same_as_tokenizers):
        checks[check.__name__] = check
    failed = False
    for name, check in checks.items():
        if os.environ.get("TEST_FILTER", "") not in name:
            continue
        with tempfile.TemporaryDirectory() as scratch:
            failed |= not passes(name, check, Path(scratch) / "model.gguf")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
