#!/usr/bin/env python3
"""Times models that are split between a GPU and the CPU beside llama.cpp with the same split, and prints a table.

    tools/splits.py measure --synth PATH/synth_model.py --folder /tmp/models --peer llama.cpp/bin > splits.md
    tools/splits.py report splits.md

The peer needs both its Vulkan back end and one for AVX2. It gets its best run, with the file mapped or not.
Measuring stops if a split's logits are wrong.
"""

import json

from board import (
    CHECKED_LAYERS,
    Board,
    Words,
    accuracy_command,
    check_logits,
    new_parser,
    replace_table,
    run,
    side_by_side,
)

# The model, the split, the like for CHECKED_LAYERS layers, and what else to give infer.h alone.
SPLITS = [
    ("llama3-8b", "-ngl 16", "-ngl 2", ["", "--cache-follows-layers"]),
    ("qwen3-30b-a3b", "-ncmoe 48", "-ncmoe 4", [""]),
]
TESTS: Words = ["-p", 512, "-n", 32, "-r", 2, "-o", "jsonl"]


def rates(words: Words, is_best: bool) -> list[float]:
    """Of generating, then of the prompt."""
    records = [json.loads(line) for line in run([*words, *TESTS]).splitlines() if line.startswith("{")]
    choose = max if is_best else lambda samples: sum(samples) / len(samples)
    return [
        choose([sample for record in records if bool(record["n_prompt"]) == reads for sample in record["samples_ts"]])
        for reads in (False, True)
    ]


def check(board: Board) -> None:
    """A prompt of few tokens must stream too, as the timed one does."""
    options = board.options
    for model, _, split, variants in SPLITS:
        paths = [f"{options.device} {split} --stream-rows 2 {variant}" for variant in variants]
        path = board.path(model, CHECKED_LAYERS)
        check_logits(accuracy_command(options.infer, path, paths, options.tokens, options.peer))


def measure(board: Board) -> None:
    options = board.options
    side_by_side(board.path, [model for model, *_ in SPLITS])
    check(board)
    print("| Model | Split | tg32 | llama.cpp | Ratio | pp512 | llama.cpp | Ratio |\n|---|---|" + "---:|" * 6)
    for model, split, _, variants in SPLITS:
        words = ["-m", board.path(model), *split.split()]
        peer = rates([options.peer / "llama-bench", *words, "-fa", "on", "-lm", "mmap,none"], is_best=True)
        for variant in variants:
            ours = rates([options.infer, "bench", "--device", options.device, *words, *variant.split()], is_best=False)
            cells = " | ".join(f"{a:,.0f} | {b:,.0f} | {a / b:.2f}" for a, b in zip(ours, peer, strict=True))
            print(f"| {model} | `{f'{split} {variant}'.strip()}` | {cells} |", flush=True)


def main() -> None:
    options = new_parser(__doc__, 128)[0].parse_args()
    if options.command == "measure":
        measure(Board(options))
    else:
        replace_table("splits", options.results.read_text().strip())


if __name__ == "__main__":
    main()
