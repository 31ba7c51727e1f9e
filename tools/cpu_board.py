#!/usr/bin/env python3
"""Times the CPU path beside llama.cpp's on the same files, and prints a Markdown table of tokens a second.

    cpu_board.py --llama-bench llama.cpp/build/bin/llama-bench a.gguf b.gguf
    cpu_board.py --llama-bench llama-bench a.gguf --devices cpu-avx2 cpu-avx512 --tests pp512 tg32@4096 -t 16

The engines take turns, and each figure is the best of its rounds. llama.cpp's is also the better of its two kinds of
attention. Give it a build for AVX2 or better: a build for SSE3 is many times slower.
"""

import argparse
import json
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

TESTS = ("pp512", "tg32", "pp2", "pp4", "pp8", "pp32", "pp128@4096", "tg32@4096")


def test_flags(test: str) -> list[str]:
    match = re.fullmatch(r"(pp|tg)(\d+)(?:@(\d+))?", test) or sys.exit(f"'{test}' is not like pp512 or tg32@4096")
    kind, tokens, depth = match.groups("0")
    return ["-p", tokens if kind == "pp" else "0", "-n", tokens if kind == "tg" else "0", "-d", depth]


def best_speed(command: list[str]) -> float:
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{result.stderr[-2000:]}")
    return max(float(speed) for entry in json.loads(result.stdout) for speed in entry["samples_ts"])


def measure(options: argparse.Namespace, model: Path, test: str) -> dict[str, float]:
    flags = ["-m", str(model), "-r", str(options.repetitions), "-o", "json", *test_flags(test)]
    flags += ["-t", str(options.threads)] if options.threads else []
    commands = {"peer": [options.llama_bench, *flags, "-ngl", "0", "-fa", options.flash_attention]}
    commands |= {device: [options.infer, "bench", *flags, "--device", device] for device in options.devices}
    speeds: dict[str, float] = defaultdict(float)
    for _ in range(options.rounds):
        for name, command in commands.items():
            speeds[name] = max(speeds[name], best_speed(command))
    return speeds


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path, metavar="MODEL")
    parser.add_argument("--llama-bench", required=True)
    parser.add_argument("--infer", default=str(Path(__file__).resolve().parents[1] / "build" / "infer"))
    parser.add_argument("--devices", nargs="+", default=["cpu"], help="default: cpu")
    parser.add_argument("--tests", nargs="+", default=TESTS, help=f"default: {' '.join(TESTS)}")
    parser.add_argument("-t", "--threads", type=int, help="default: each engine's own, one a physical core")
    parser.add_argument("-r", "--repetitions", type=int, default=3, help="in each round; default: 3")
    parser.add_argument("--rounds", type=int, default=1, help="default: 1")
    parser.add_argument("--flash-attention", default="0,1", help="the values of llama-bench's -fa; default: 0,1")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    print(f"| Model | Test | llama.cpp | {' | '.join(f'{device} | Ratio' for device in options.devices)} |")
    print(f"|---|---|---:|{'---:|---:|' * len(options.devices)}")
    for model in options.models:
        for test in options.tests:
            speeds = measure(options, model, test)
            cells = (f"{speeds[device]:.1f} | {speeds[device] / speeds['peer']:.2f}" for device in options.devices)
            print(f"| {model.stem} | {test} | {speeds['peer']:.1f} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
