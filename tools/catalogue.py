#!/usr/bin/env python3
"""Times each family of models and each weight type beside llama.cpp, and writes their tables in docs/performance.md.

    catalogue.py measure --synth synth_model.py --folder /tmp/models --peer llama.cpp/bin [NAME...] > catalogue.jsonl
    catalogue.py report catalogue.jsonl

A name is one of the models or types below, or `families` or `types`. A report replaces or adds the rows that its
file holds, each from the last line about it, and leaves the others. With --ours-only, llama.cpp is not timed, and its
figures in the page stay.
"""

import json
import random
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from board import CHECKED_LAYERS, RECIPES, ROOT, Board, Words, new_parser, replace_table, run

# fmt: off
FAMILIES = [
    "qwen3.5-35b-a3b", "gemma3-4b", "gemma4-e4b", "gemma4-26b-a4b", "gpt-oss-20b", "phi3-mini", "ministral3-8b",
    "granite3-8b", "smollm3-3b", "gpt2", "lfm2-1.2b", "lfm2-8b-a1b", "deepseek2-lite", "nemotron-h-9b",
]
ENCODERS = ["minilm-l6", "nomic-embed"]
TYPES = [
    "f16", "bf16", "q8_0", "q6_k", "q5_k", "q5_1", "q5_0", "q4_k", "q4_1", "q4_0", "iq4_nl", "iq4_xs", "mxfp4", "nvfp4",
    "q3_k", "iq3_s", "iq3_xxs", "q2_k", "iq2_s", "iq2_xs", "iq2_xxs", "tq2_0", "tq1_0", "iq1_m", "iq1_s", "q1_0",
]
# fmt: on
# The fewest layers that have one of each kind.
LAYERS_TO_CHECK = dict.fromkeys(FAMILIES, 6) | dict.fromkeys(RECIPES, CHECKED_LAYERS) | {"nemotron-h-9b": 15}
TEXTS, MORE_CALLS = 512, 32


class Catalogue(Board):
    def writer(self, model: str) -> Words:
        if model in TYPES:
            return [ROOT / "tools/synth_types.py", self.options.synth, "llama3-8b", model]
        return (
            super().writer(model) if model in RECIPES else [ROOT / "tools/synth_families.py", self.options.synth, model]
        )

    def peer_rates(self, path: Path, prompt: int, settings: dict[str, str]) -> list[float]:
        """The best single run of each test. There are none if the peer cannot run the file on the GPU in good time."""
        words = [self.options.peer / "llama-bench", "-m", path, "-t", 1, "-ngl", 99, "-fa", 1, "-p", prompt, "-n", 128]
        words += ["-r", 4 if prompt else 2, "-o", "jsonl"]
        output = run(["sh", "-c", 'timeout 100 "$@" || true', "sh", *words], settings)
        return [max(json.loads(line)["samples_ts"]) for line in output.splitlines() if line.startswith("{")]

    def times_peer(self, model: str) -> bool:
        return not self.options.ours_only and not model.startswith("tq")  # it runs ternary types on the CPU

    def prepare(self, model: str) -> str:
        """On a cut model, has the peer compile its shaders, and returns what checking our logits says."""
        if model in ENCODERS:
            return ""
        layers = LAYERS_TO_CHECK.get(model, 2)
        path = self.path(model, layers)
        if self.times_peer(model):
            self.peer_rates(path, 512, {})
        words = [*self.accuracy_command(model, layers), "-t", 2]
        lines = subprocess.run(list(map(str, words)), capture_output=True, text=True, check=False).stdout
        path.unlink()
        print(lines, end="", file=sys.stderr, flush=True)
        return lines

    def embedding_seconds(self, path: Path) -> list[float]:
        """Ours and the peer's, for TEXTS texts of 5 to 20 words, once the first calls are over."""
        draw = random.Random(1)  # noqa: S311 (test data)
        texts = [" ".join(draw.choices("abcdefghijklmnopqrstuvwxyz", k=draw.randint(5, 20))) for _ in range(TEXTS)]
        file = path.with_suffix(".txt")

        def log_of(words: Words, copies: int) -> str:
            file.write_text("\n".join(texts * copies))
            return run(["sh", "-c", '"$@" 2>&1 >/dev/null', "sh", *words, "-v", "-m", path, "-f", file])

        words = [self.options.infer, "embed", "--device", self.options.device]
        short, long = (
            min(float(re.findall(r"tokens in (\S+) ms", log_of(words, copies))[0]) for _ in range(2))
            for copies in (4, 4 + MORE_CALLS)
        )
        words = [self.options.peer / "llama-embedding", "-ngl", 99, "-t", 1, "-fa", "on", "-c", 4096, "-b", 4096]
        log = log_of([*words, "-ub", 4096, "--embd-output-format", "array"], 8)
        batches = re.findall(r"(\d+)\.(\d+)\.(\d+)\.(\d+) I batch_decode: .* n_seq = (\d+)", log)
        starts = [60 * int(minute) + float(f"{second}.{milli}{micro}") for minute, second, milli, micro, _ in batches]
        best = min((starts[i + 1] - starts[i]) / int(batches[i][4]) for i in range(len(batches) - 1))
        return [(long - short) / 1000 / MORE_CALLS, best * TEXTS]

    def time(self, model: str, path: Path) -> dict[str, Any]:
        if model in ENCODERS:
            return dict(zip(("ours", "peer"), ([TEXTS / time] for time in self.embedding_seconds(path)), strict=True))
        words = [self.options.infer, "bench", "-m", path, "--device", self.options.device, "-r", 2, "-o", "jsonl"]
        ours = [json.loads(line)["avg_ts"] for line in run(words).splitlines()]
        peer = self.peer_rates(path, 512, {}) if self.times_peer(model) else []
        if peer and not re.fullmatch(r"b?f16|iq[234].*|nvfp4|q1_0", model):  # the rest have 8-bit kernels
            peer[1] = max(peer[1], *self.peer_rates(path, 0, {"GGML_VK_FORCE_MMVQ": "1"}))
        return {"ours": ours, "peer": peer, "bytes": path.stat().st_size}

    def measure_all(self, models: list[str]) -> None:
        with ThreadPoolExecutor(14) as pool:
            checks = list(pool.map(self.prepare, models))
        with ThreadPoolExecutor(3) as pool:
            writing = [pool.submit(self.path, model) for model in models[:3]]
            for i, model in enumerate(models):
                path = writing[i].result()
                is_right = model in ENCODERS or ("ok  " in checks[i] and "FAIL" not in checks[i])
                print(json.dumps({"model": model, "is_right": is_right} | self.time(model, path)), flush=True)
                path.unlink()
                writing += [pool.submit(self.path, model) for model in models[i + 3 : i + 4]]


def cells(row: dict[str, Any], test: int) -> str:
    ours = row["ours"][test]
    return f"{ours:,.0f} | " + (f"{row['peer'][test]:,.0f} | {ours / row['peer'][test]:.2f}" if row["peer"] else "| ")


def table_line(row: dict[str, Any]) -> str:
    model = row["model"]
    if model in ENCODERS:
        return f"| {model} | {cells(row, 0)} |"
    label = model.upper() if model in TYPES else model
    return f"| {label} | {row['bytes'] / 1e9:.1f} | {cells(row, 1)} | {cells(row, 0)} |"


def peer_cells(line: str) -> list[float]:
    """Those that a table's line has, for the prompt and then for generating."""
    if not line:
        return []
    _model, _size, _, generating, _, _, prompt, _ = line.split("|")[1:-1]
    return [float(cell.replace(",", "")) for cell in (prompt, generating) if cell.strip()]


def report(lines: list[str]) -> None:
    rows = {row["model"]: row for row in map(json.loads, lines)}
    for row in rows.values():
        if not row["is_right"]:
            sys.exit(f"{row['model']} failed its check, so its figures do not count")
    page = (ROOT / "docs/performance.md").read_text()
    for name, models in (("families", FAMILIES), ("encoders", ENCODERS), ("types", TYPES)):
        heading, rule, *old_lines = page.split(f"<!-- {name} -->\n")[1].split(f"<!-- /{name} -->")[0].splitlines()
        table = {line.split("|")[1].strip().lower(): line for line in old_lines}
        for model in rows.keys() & set(models):
            row = rows[model]
            table[model] = table_line(row | {"peer": row["peer"] or peer_cells(table.get(model, ""))})
        replace_table(name, "\n".join([heading, rule, *(table[model] for model in models if model in table)]))


def main() -> None:
    parser, measuring = new_parser(__doc__, 32)
    measuring.add_argument("names", nargs="*", default=["families", "types"])
    measuring.add_argument("--ours-only", action="store_true")
    options = parser.parse_args()
    if options.command == "report":
        report(options.results.read_text().splitlines())
    elif options.peer:
        groups = {"families": FAMILIES + ENCODERS, "types": TYPES}
        Catalogue(options).measure_all([model for name in options.names for model in groups.get(name, [name])])
    else:
        parser.error("measuring needs --peer")


if __name__ == "__main__":
    main()
