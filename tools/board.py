#!/usr/bin/env python3
"""Times the board of docs/performance.md, beside llama.cpp if it is given, and writes the page's table and chart.

    board.py measure --synth synth_model.py --folder /tmp/models [--peer llama.cpp/bin] > board.json
    board.py report board.json

Measuring needs numpy and build/infer, and stops if a model's logits are wrong. Reporting needs matplotlib.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
RECIPES = {
    "llama3-8b": "q4_k_m",
    "qwen2.5-14b": "q4_k_m",
    "llama3-1b": "q4_k_m",
    "qwen3-0.6b": "q8_0",
    "qwen3.5-9b": "q4_k_m",
    "qwen3-30b-a3b": "q4_k_m",
}
NO_MATRICES = {"GGML_VK_DISABLE_COOPMAT": "1", "GGML_VK_DISABLE_COOPMAT2": "1"}
PEER_TIERS = {
    "best": {},
    "integer-dot": NO_MATRICES,
    "float": NO_MATRICES | {"GGML_VK_DISABLE_INTEGER_DOT_PRODUCT": "1"},
}
CHECKED_LAYERS = 4
FIRST_PROMPT = "Why is the sky blue?"


@dataclass(frozen=True)
class Test:
    model: str
    prompt: int = 0
    generate: int = 0
    depth: int = 0
    sequences: int = 1
    tier: str = "best"
    layers: int = 0  # all

    @property
    def name(self) -> str:
        name = f"pp{self.prompt}" if self.prompt else f"tg{self.generate}"
        name += f"@{self.depth}" if self.depth else ""
        name += f"x{self.sequences}" if self.sequences > 1 else ""
        return name + (f", {self.tier} tier" if self.tier != "best" else "")


def basic_tests(model: str, tier: str = "best") -> list[Test]:
    return [Test(model, generate=128, tier=tier), Test(model, prompt=512, tier=tier)]


BOARD = [
    *basic_tests("llama3-8b"),
    Test("llama3-8b", prompt=32),
    Test("llama3-8b", prompt=4096),
    Test("llama3-8b", generate=64, depth=16384),
    Test("llama3-8b", prompt=512, depth=16384),
    Test("llama3-8b", generate=32, sequences=4),
    Test("llama3-8b", generate=32, sequences=16),
    *basic_tests("qwen2.5-14b"),
    *basic_tests("llama3-1b"),
    *basic_tests("qwen3-0.6b"),
    *basic_tests("qwen3.5-9b"),
    *basic_tests("qwen3-30b-a3b"),
    *basic_tests("llama3-8b", "integer-dot"),
    *basic_tests("llama3-8b", "float"),
]

Words = Sequence[object]


def run(words: Words, settings: dict[str, str] | None = None) -> str:
    result = subprocess.run(
        list(map(str, words)), env=os.environ | (settings or {}), capture_output=True, text=True, check=False
    )
    if result.returncode:
        sys.exit(f"{words[0]} failed:\n{result.stdout[-1000:]}{result.stderr[-1000:]}")
    return result.stdout


def last_record(output: str) -> dict[str, Any]:
    record: dict[str, Any] = json.loads([line for line in output.splitlines() if line.startswith("{")][-1])
    return record


def side_by_side(work: Callable[[Any], object], items: Iterable[object]) -> None:
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, items))


def has_experts(model: str) -> bool:
    return bool(re.search(r"-a\d+b|oss|deepseek", model))


def accuracy_command(infer: Path, model: Path, paths: Words, tokens: int, peer: Path | None) -> Words:
    """With `peer`, the folder of llama.cpp's programs, the paths may stray as far as its CPU path does."""
    words = [sys.executable, ROOT / "tests/peer/accuracy.py", model, "--infer", infer, "--paths", *paths, "-n", tokens]
    if not peer:
        return [*words, "--no-peer"]
    libraries = [*peer.glob("libllama.so*"), *peer.glob("../lib/libllama.so*")] or sys.exit(f"{peer} has no libllama")
    return [*words, "--libllama", libraries[0]]


def check_logits(command: Words) -> None:
    print(run(command), end="", file=sys.stderr, flush=True)


class Board:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options

    def writer(self, model: str) -> Words:
        return [self.options.synth, model, RECIPES[model]]

    def path(self, model: str, layers: int = 0) -> Path:
        """Writes the model if it is not there. With `layers`, it is cut to that many."""
        path = Path(self.options.folder) / f"{model}{f'-{layers}' if layers else ''}.gguf"
        if not path.exists():
            part = path.with_suffix(".part")
            run([sys.executable, *self.writer(model), part, "--layers", layers])
            part.rename(path)
        return path

    def accuracy_command(self, model: str, layers: int) -> Words:
        """Any rounding can change which experts are chosen, so those models are held to the peer's divergence."""
        options = self.options
        peer = options.peer if has_experts(model) else None
        return accuracy_command(options.infer, self.path(model, layers), [options.device], options.tokens, peer)

    def check(self, model: str) -> None:
        check_logits(self.accuracy_command(model, CHECKED_LAYERS))

    def ours(self, test: Test) -> dict[str, Any]:
        words = [self.options.infer, "bench", "-m", self.path(test.model), "--device", self.options.device]
        words += ["--tier", test.tier, "-p", test.prompt, "-n", test.generate, "-d", test.depth]
        return last_record(run([*words, "-np", test.sequences, "-r", 3, "-o", "jsonl"]))

    def peer_once(self, test: Test, settings: dict[str, str], batch: int) -> float:
        words = ["-m", self.path(test.model, test.layers), "-t", 1, "-ngl", 99, "-ub", batch]
        settings = settings | PEER_TIERS[test.tier]
        if test.sequences > 1:  # twice, since the first pass warms the GPU
            words += ["-fa", "on", "-c", 8192, "-npp", 8, "-ntg", test.generate, "--output-format", "jsonl"]
            words += ["-npl", f"{test.sequences},{test.sequences}"]
            return float(last_record(run([self.options.peer / "llama-batched-bench", *words], settings))["speed_tg"])
        words += ["-fa", 1, "-p", test.prompt, "-n", test.generate, "-d", test.depth, "-o", "jsonl"]
        words += ["-r", 8 if test.prompt and test.prompt <= 512 and test.tier == "best" else 2]
        return float(max(last_record(run([self.options.peer / "llama-bench", *words], settings))["samples_ts"]))

    def peer(self, test: Test) -> float:
        """Its best single run under the settings that may help it."""
        trials: list[tuple[dict[str, str], int]] = [({}, 512)]
        if test.generate and test.tier != "float":
            trials.append(({"GGML_VK_FORCE_MMVQ": "1"}, 512))
        if test.prompt > 512:
            trials.append(({}, 2048))
        return max(self.peer_once(test, *trial) for trial in trials)

    def first_token_seconds(self, words: Words) -> list[float]:
        """From the start of the process to its first byte of text: with an empty shader cache, then with that one."""
        seconds = []
        with tempfile.TemporaryDirectory() as cache:
            names = ["__GL_SHADER_DISK_CACHE_PATH", "MESA_SHADER_CACHE_DIR", "INFER_CACHE"]
            settings = os.environ | dict.fromkeys(names, cache)
            words = [*words, "-m", self.path("llama3-8b"), "-p", FIRST_PROMPT, "-n", 1, "--temp", 0]
            for _ in range(2):
                start = time.monotonic()
                with subprocess.Popen(
                    list(map(str, words)), env=settings, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
                ) as process:
                    if not process.stdout or not process.stdout.read(1):
                        sys.exit(f"{words[0]} printed nothing")
                    seconds.append(time.monotonic() - start)
                    process.stdout.read()
        return seconds

    def measure(self) -> dict[str, Any]:
        side_by_side(self.path, RECIPES)
        side_by_side(lambda model: self.path(model, CHECKED_LAYERS), RECIPES)
        with ThreadPoolExecutor(1) as background:
            # The peer compiles its shaders in its first run.
            short_tests = [replace(test, layers=CHECKED_LAYERS) for test in BOARD if self.options.peer]
            compiled = background.submit(side_by_side, self.peer, short_tests)
            side_by_side(self.check, [model for model in RECIPES if not has_experts(model)])
            compiled.result()
        for model in filter(has_experts, RECIPES):  # alone, since llama.cpp's threads cannot share cores
            self.check(model)
        rows = []
        for test in BOARD:
            ours = self.ours(test)
            peer = self.peer(test) if self.options.peer else None
            rows.append({"test": asdict(test), "ours": ours["avg_ts"], "peer": peer})
            print(test.model, test.name, ours["avg_ts"], peer, file=sys.stderr, flush=True)
        first = {"ours": self.first_token_seconds([self.options.infer, "run", "--device", self.options.device])}
        if self.options.peer:
            words = [self.options.peer / "llama-completion", "-no-cnv", "--no-display-prompt", "--no-warmup"]
            first["peer"] = self.first_token_seconds([*words, "-c", 4096, "-t", 1, "-ngl", 99, "-fa", "on"])
        return {"device": ours["gpu_info"], "driver": ours["driver"], "rows": rows, "first_token": first}


def table(results: dict[str, Any]) -> str:
    lines = ["| Model | Test | infer.h | llama.cpp | Ratio |", "|---|---|---:|---:|---:|"]
    previous = None
    for row in results["rows"]:
        test, ours, peer = Test(**row["test"]), row["ours"], row["peer"]
        model = f"{test.model} {RECIPES[test.model].upper()}" if test.model != previous else ""
        beside = f"{peer:,.0f} | {ours / peer:.2f}" if peer else " | "
        lines.append(f"| {model} | {test.name} | {ours:,.0f} | {beside} |")
        previous = test.model
    lines += ["", "| Seconds to llama3-8b's first token | infer.h | llama.cpp |", "|---|---:|---:|"]
    first = results["first_token"]
    for i, cache in enumerate(("Empty", "Warm")):
        peer = f"{first['peer'][i]:.2f}" if "peer" in first else ""
        lines.append(f"| {cache} shader cache | {first['ours'][i]:.2f} | {peer} |")
    return "\n".join(lines)


def draw(results: dict[str, Any], path: Path) -> None:
    from matplotlib import pyplot  # noqa: PLC0415 (measuring machines need not have it)

    rows = [row for row in results["rows"] if row["peer"]]
    names = [f"{row['test']['model']} {Test(**row['test']).name}" for row in rows]
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "board"})
    figure, axes = pyplot.subplots(figsize=(8, 5.5), layout="constrained")
    axes.bar_label(axes.barh(names, [row["ours"] / row["peer"] for row in rows]), fmt="%.2f", padding=3)
    axes.axvline(1, color="black", linewidth=1)
    axes.invert_yaxis()
    axes.set(xlabel="Times llama.cpp Vulkan's tokens per second", title=results["device"])
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None})


def replace_table(name: str, text: str) -> None:
    page = ROOT / "docs/performance.md"
    between_marks = re.compile(f"(?<=<!-- {name} -->\n).*(?=<!-- /{name} -->)", re.DOTALL)
    page.write_text(between_marks.sub(lambda _: text + "\n", page.read_text()))


def report(results: dict[str, Any]) -> None:
    replace_table("board", table(results))
    if "peer" in results["first_token"]:
        draw(results, ROOT / "docs/board.svg")


def new_parser(description: str | None, tokens: int) -> tuple[argparse.ArgumentParser, argparse.ArgumentParser]:
    """Returns the whole parser, and that of `measure`."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    measuring = commands.add_parser("measure")
    measuring.add_argument("--synth", type=Path, required=True, help="the script that writes the models")
    measuring.add_argument("--folder", type=Path, required=True, help="for the models: up to 60 GB")
    measuring.add_argument("--peer", type=Path, help="the folder of llama.cpp's programs")
    measuring.add_argument("--infer", type=Path, default=ROOT / "build/infer")
    measuring.add_argument("--device", default="vulkan0")
    measuring.add_argument("--tokens", type=int, default=tokens, help=f"whose logits are checked; default: {tokens}")
    commands.add_parser("report").add_argument("results", type=Path)
    return parser, measuring


def main() -> None:
    options = new_parser(__doc__, 512)[0].parse_args()
    if options.command == "measure":
        json.dump(Board(options).measure(), sys.stdout, indent=1)
    else:
        report(json.loads(options.results.read_text()))


if __name__ == "__main__":
    main()
