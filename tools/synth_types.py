#!/usr/bin/env python3
"""Writes a model of random weights whose layers are all of one type, to time that type.

    tools/synth_types.py PATH/synth_model.py llama3-8b iq2_xs out.gguf [--layers N] [--seed N]

It adds every weight type to the tables of synth_model.py, which gives the shapes and writes the file. The output
matrix is Q6_K, as in most published files, unless the type has 8 bits or more. Needs numpy only.
"""

import importlib.util
import sys
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]


class Layout(NamedTuple):
    type_id: int
    file_type: int
    weights: int
    size: int
    scale_at: int  # where the f16 is
    deviation: float  # of random blocks whose scale is 1


LAYOUTS = {
    "q4_1": Layout(3, 3, 32, 20, 0, 4.61),
    "q5_0": Layout(6, 8, 32, 22, 0, 9.25),
    "q5_1": Layout(7, 9, 32, 24, 0, 9.23),
    "q2_k": Layout(10, 10, 256, 84, 80, 9.84),
    "q3_k": Layout(11, 11, 256, 110, 108, 43.3),
    "iq2_xxs": Layout(16, 19, 256, 66, 0, 53),
    "iq2_xs": Layout(17, 20, 256, 74, 0, 55),
    "iq3_xxs": Layout(18, 23, 256, 98, 0, 154),
    "iq1_s": Layout(19, 24, 256, 50, 0, 7.4),
    "iq4_nl": Layout(20, 25, 32, 18, 0, 67.4),
    "iq3_s": Layout(21, 26, 256, 110, 0, 143),
    "iq2_s": Layout(22, 28, 256, 82, 0, 56),
    "iq4_xs": Layout(23, 30, 256, 136, 0, 1245),
    "iq1_m": Layout(29, 31, 256, 56, 0, 7.4),
    "bf16": Layout(30, 32, 1, 2, 0, 1),
    "tq1_0": Layout(34, 36, 256, 54, 52, 0.82),
    "tq2_0": Layout(35, 37, 256, 66, 64, 0.82),
    "mxfp4": Layout(39, 38, 32, 17, 0, 2.93),
    "nvfp4": Layout(40, 39, 64, 36, 0, 2.93),
    "q1_0": Layout(41, 40, 128, 18, 0, 1),
}
TERNARY_PAIRS = np.array([byte for byte in range(256) if not byte & byte >> 1 & 0x55], np.uint8)
TERNARY_FRACTIONS = ((np.arange(243) * 256 + 242) // 243).astype(np.uint8)
E4M3_VALUES = np.array([code / 512 if code < 8 else (8 + code % 8) * 2.0 ** (code // 8 - 10) for code in range(127)])


def halves(values: NDArray[np.float64]) -> Bytes:
    return values.astype("<f2").view(np.uint8)


def set_scales(kind: str, blocks: Bytes, scales: NDArray[np.float64]) -> None:
    """`scales` is a column. Types with minimums get those that centre their codes."""
    at = LAYOUTS[kind].scale_at
    if kind == "mxfp4":
        blocks[:, :1] = np.round(np.log2(np.abs(scales))) + 127
    elif kind == "nvfp4":
        blocks[:, :4] = np.searchsorted((E4M3_VALUES[1:] + E4M3_VALUES[:-1]) / 2, np.abs(scales)).clip(1)
    elif kind == "iq1_m":
        nibbles = halves(scales).view("<u2") >> np.arange(0, 16, 4) & 15
        blocks[:, 49::2] = blocks[:, 49::2] & 15 | nibbles << 4
    else:
        blocks[:, at : at + 2] = halves(scales)
    if kind in ("q4_1", "q5_1"):
        blocks[:, 2:4] = halves(scales * (-7.5 if kind == "q4_1" else -15.5))
    elif kind == "q2_k":
        blocks[:, :16] = (blocks[:, :16] & 15) * 17
        blocks[:, 82:] = halves(scales * 1.5)


def random_blocks(kind: str, deviation: float, pool_bytes: int, random: np.random.Generator) -> Bytes:
    """Blocks, one a row, whose weights have mean 0 and about this deviation."""
    layout = LAYOUTS[kind]
    shape = (pool_bytes // layout.size, layout.size)
    if kind == "bf16":
        floats = random.standard_normal((shape[0], 1), np.float32) * np.float32(deviation)
        return np.ascontiguousarray(floats.view(np.uint8)[:, 2:])
    choices = {"tq1_0": TERNARY_FRACTIONS, "tq2_0": TERNARY_PAIRS}.get(kind, np.arange(256, dtype=np.uint8))
    blocks: Bytes = choices[random.integers(0, len(choices), shape, np.uint8)]
    spread = random.uniform(0.7, 1.3, (shape[0], 1)) * random.choice((-deviation, deviation), (shape[0], 1))
    set_scales(kind, blocks, spread / layout.deviation)
    return blocks


def extend(synth: Any) -> None:
    for kind, layout in LAYOUTS.items():
        synth.TYPES[kind] = (layout.type_id, layout.weights, layout.size)
        synth.RECIPES[kind] = (layout.file_type, kind, kind, kind if kind == "bf16" else "q6_k")
    synth.RECIPES |= {
        "f32": (0, "f32", "f32", "f32"),
        "q4_k": (14, "q4_k", "q4_k", "q6_k"),
        "q5_k": (16, "q5_k", "q5_k", "q6_k"),
    }
    known_blocks = synth.random_blocks

    def any_blocks(kind: str, deviation: float, random: np.random.Generator) -> Any:
        if kind not in LAYOUTS:
            return known_blocks(kind, deviation, random)
        return random_blocks(kind, deviation, synth.POOL_BYTES, random)

    synth.random_blocks = any_blocks


def main() -> None:
    spec = importlib.util.spec_from_file_location("synth_model", sys.argv.pop(1)) if len(sys.argv) > 1 else None
    if not spec or not spec.loader:
        sys.exit(__doc__)
    synth = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.dont_write_bytecode = True
    spec.loader.exec_module(synth)
    extend(synth)
    synth.main()


if __name__ == "__main__":
    main()
