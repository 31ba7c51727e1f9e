#!/usr/bin/env python3
"""Times the CPU path beside llama.cpp's on the same files, and prints a Markdown table.

    cpu_board.py --llama-bench llama.cpp/build/bin/llama-bench a.gguf b.gguf
    cpu_board.py --llama-bench bin/llama-bench a.gguf --devices cpu-avx2 cpu-avx512 --tests pp512 tg32@4096 -t 16
    cpu_board.py --llama-bench bin/llama-bench --synth PATH/synth_model.py --table types

--table prints one of the tables of docs/cpu.md. It writes that table's models, of random weights, into --folder unless
they are there, which needs numpy. A cell has each device's speed as a multiple of llama.cpp's, and then llama.cpp's
tokens a second. The engines take turns, and each figure is the median of its runs. llama.cpp's is also the better of
its two kinds of attention. Give it a build for AVX2 or better: a build for SSE3 is many times slower.
Each file's logits are first held to the accuracy rule on each device.
"""

import argparse
import dataclasses
import importlib
import json
import os
import re
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from board import accuracy_command, check_logits

SMALL_VOCABULARY = 8192  # for a model cut to few layers, whose own would take most of the time


class Test(NamedTuple):
    prompt: int
    generated: int
    depth: int


Samples = dict[Test, dict[object, list[float]]]  # for each kind of attention


class Synthetic(NamedTuple):
    shape: str
    recipe: str = ""  # none for the families of synth_families.py
    layers: int = 0

    @property
    def name(self) -> str:
        return f"{self.shape} {self.recipe.upper()}".strip()


TYPES = """f16 bf16 q8_0 q6_k q5_k q5_1 q5_0 q4_k q4_1 q4_0 iq4_nl iq4_xs mxfp4 nvfp4 q3_k iq3_s iq3_xxs q2_k iq2_s
    iq2_xs iq2_xxs tq2_0 tq1_0 iq1_m iq1_s q1_0"""
FAMILIES = [
    Synthetic("llama3-8b", "q4_k_m", 2),
    Synthetic("qwen3-30b-a3b", "q4_k_m", 3),
    Synthetic("qwen3.5-9b", "q4_k_m", 4),
    Synthetic("gpt-oss-20b", layers=2),
    Synthetic("deepseek2-lite", layers=3),
    Synthetic("nemotron-h-9b", layers=4),
    Synthetic("lfm2-1.2b", layers=6),
    Synthetic("gemma3-4b", layers=6),
    Synthetic("gpt2"),
]
CUT = [Synthetic("llama3-1b", "q4_k_m", 4), Synthetic("qwen3-0.6b", "q8_0", 8)]
TABLES = {
    "targets": ([Synthetic("llama3-1b", "q4_k_m"), Synthetic("qwen3-0.6b", "q8_0")], "pp512 tg32"),
    "batches": (CUT, "pp2 pp3 pp4 pp8 pp16 pp32"),
    "context": ([Synthetic("llama3-1b", "q4_k_m", 2), Synthetic("qwen3-0.6b", "q8_0", 2)], "pp64@4096 tg16@4096"),
    "families": (FAMILIES, "pp128 pp4 tg16"),
    "types": ([Synthetic("llama3-1b", kind, 2 if "16" in kind else 4) for kind in TYPES.split()], "pp128 pp4 tg16"),
}


def write_model(model: Synthetic, synth_path: Path, path: Path) -> None:
    sys.dont_write_bytecode = True
    sys.path.append(str(synth_path.parent))
    synth = importlib.import_module(synth_path.stem)
    if "bf16" not in synth.TYPES:
        importlib.import_module("synth_types").extend(synth)
    with path.open("wb") as out:
        if model.recipe:
            shape = synth.SHAPES[model.shape]
            if model.layers:
                shape = dataclasses.replace(shape, layers=model.layers, vocab=SMALL_VOCABULARY)
            synth.write(out, model.shape, shape, model.recipe, 0)
        else:
            families = importlib.import_module("synth_families")
            family = families.MODELS[model.shape]
            if model.layers:
                family.layers, family.vocabulary = model.layers, SMALL_VOCABULARY
            family.describe(family)
            family.keys.setdefault("attention.layer_norm_epsilon", 1e-5)  # which llama.cpp asks of a Nemotron-H
            families.write(vars(synth), out, model.shape, family)
        # Out of the system's cache, so that the engines find it in pages of the size that loading gives.
        out.flush()
        os.fsync(out.fileno())
        os.posix_fadvise(out.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def model_file(model: Synthetic, options: argparse.Namespace) -> Path:
    path = Path(options.folder, f"{model.shape}-{model.recipe or 'own'}-{model.layers or 'all'}.gguf")
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_model(model, options.synth, path.with_suffix(".part"))
        path.with_suffix(".part").rename(path)
    return path


def parse_test(test: str) -> Test:
    match = re.fullmatch(r"(pp|tg)(\d+)(?:@(\d+))?", test) or sys.exit(f"'{test}' is not like pp512 or tg32@4096")
    kind, tokens, depth = match.groups("0")
    return Test(int(tokens) * (kind == "pp"), int(tokens) * (kind == "tg"), int(depth))


def run_tests(command: list[str], tests: list[Test], samples: Samples) -> None:
    for depth in sorted({test.depth for test in tests}):
        prompts = ",".join(str(test.prompt) for test in tests if test.depth == depth and test.prompt)
        generated = ",".join(str(test.generated) for test in tests if test.depth == depth and test.generated)
        whole = [*command, "-p", prompts or "0", "-n", generated or "0", "-d", str(depth)]
        result = subprocess.run(whole, capture_output=True, text=True, check=False)
        if result.returncode:
            sys.exit(f"{' '.join(whole)} failed:\n{result.stderr[-2000:]}")
        for entry in json.loads(result.stdout):
            test = Test(entry["n_prompt"], entry["n_gen"], depth)
            samples[test][entry.get("flash_attn")] += entry["samples_ts"]


def measure(options: argparse.Namespace, model: Path, tests: list[Test]) -> list[str]:
    flags = ["-m", str(model), "-r", str(options.repetitions), "-o", "json"]
    flags += ["-t", str(options.threads)] if options.threads else []
    commands = {device: [options.infer, "bench", *flags, "--device", device] for device in options.devices}
    commands["peer"] = [str(options.llama_bench), *flags, "-ngl", "0", "-dev", "none", "-fa", options.flash_attention]
    samples: dict[str, Samples] = {name: {test: defaultdict(list) for test in tests} for name in commands}
    for _ in range(options.rounds):
        for name, command in commands.items():
            run_tests(command, tests, samples[name])

    def cell(test: Test) -> str:
        *ours, peer = (max(map(statistics.median, samples[name][test].values())) for name in commands)
        return f"{', '.join(f'{speed / peer:.2f}' for speed in ours)} ({peer:.{peer < 100:d}f})"

    return [cell(test) for test in tests]


def parse_options() -> argparse.Namespace:
    build = Path(__file__).resolve().parents[1] / "build"
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", type=Path, metavar="MODEL")
    parser.add_argument("--table", choices=TABLES, help="in place of models")
    parser.add_argument("--synth", type=Path, help="the path of the benchmarks' synth_model.py, for --table")
    parser.add_argument("--folder", default=build / "cpu-board", help="default: build/cpu-board")
    parser.add_argument("--llama-bench", type=Path, required=True)
    parser.add_argument("--infer", default=str(build / "infer"))
    parser.add_argument("--devices", nargs="+", default=["cpu"], help="default: cpu")
    parser.add_argument("--tests", nargs="+", help="default: the table's, or pp512 tg32")
    parser.add_argument("-t", "--threads", type=int, help="default: each engine's own, one a physical core")
    parser.add_argument("-r", "--repetitions", type=int, default=3, help="in each round; default: 3")
    parser.add_argument("--tokens", type=int, default=64, help="whose logits are checked; default: 64")
    parser.add_argument("--rounds", type=int, default=1, help="default: 1")
    parser.add_argument("--flash-attention", default="0,1", help="the values of llama-bench's -fa; default: 0,1")
    options = parser.parse_args()
    if bool(options.models) == bool(options.table) or (options.table and not options.synth):
        parser.error("give models, or --table and --synth")
    return options


def main() -> None:
    options = parse_options()
    synthetic, default_tests = TABLES[options.table or "targets"]
    names = options.tests or default_tests.split()
    tests = [parse_test(name) for name in names]
    print(f"| Model | {' | '.join(names)} |\n|---|{'---:|' * len(names)}")
    for model in options.models or synthetic:
        path = model if isinstance(model, Path) else model_file(model, options)
        name = model.recipe.upper() if options.table == "types" else model.name
        check_logits(accuracy_command(options.infer, path, options.devices, options.tokens, options.llama_bench.parent))
        print(f"| {name} | {' | '.join(measure(options, path, tests))} |", flush=True)


if __name__ == "__main__":
    main()
