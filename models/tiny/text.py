#!/usr/bin/env python3
"""Prints the tiny model's training text: documents drawn at random, from a fixed seed, out of the rules in this folder.

A rule is `name:` and then its choices, one an indented line, or several on a line with ` | ` between them. A choice
that begins `3* ` is three times as likely. In a choice:

    {name}    one of that rule's choices. {Name} gives it a capital
    {=name}   the same choice all through the document
    a => b    a user's turn, perhaps without its capitals or last mark, and the answer. `a | b => c` answers both
    \\n        a line break
"""

import random
import re
import sys
from pathlib import Path

SIZE = 24_000_000
# Python promises to keep only `random()` the same from one version to the next.
chance = random.Random(1).random


def read_rules(folder: Path) -> dict[str, list[str]]:
    rules: dict[str, list[str]] = {}
    choices: list[str] = []
    for path in sorted(folder.glob("*.rules")):
        for line in path.read_text("utf-8").splitlines():
            if line.startswith(" "):
                choices += read_choices(line.strip())
            elif line and not line.startswith("#"):
                choices = rules.setdefault(line.removesuffix(":"), [])
    return rules


def read_choices(line: str) -> list[str]:
    weighted = re.fullmatch(r"(\d+)\* (.*)", line)
    if weighted:
        return read_choices(weighted[2]) * int(weighted[1])
    questions, arrow, answer = line.replace("\\n", "\n").partition(" => ")
    return [question + arrow + answer for question in questions.split(" | ")]


def as_typed(text: str) -> str:
    if chance() < 0.4:
        text = text.lower()
    return text.rstrip(".?!") if chance() < 0.3 else text


def turn(role: str, content: str) -> str:
    return f"<|im_start|>{role}\n{content}<|im_end|>\n"


def expand(text: str, rules: dict[str, list[str]], kept: dict[str, str]) -> str:
    def choose(match: re.Match[str]) -> str:
        keeps, name = match[1], match[2].lower()
        choice = kept.get(name) if keeps else None
        if choice is None:
            choice = expand(rules[name][int(chance() * len(rules[name]))], rules, kept)
        if keeps:
            kept[name] = choice
        return choice[0].upper() + choice[1:] if match[2][0].isupper() else choice

    question, arrow, answer = text.partition(" => ")
    if arrow:
        question = as_typed(expand(question, rules, kept))
        return turn("user", question) + turn("assistant", expand(answer, rules, kept))
    return re.sub(r"\{(=?)(\w+)\}", choose, text)


def main() -> None:
    rules = read_rules(Path(__file__).parent)
    written = 0
    while written < SIZE:
        document = re.sub(r"\b([Aa]) (?=[aeiou])", r"\1n ", expand("{document}", rules, {}))
        written += sys.stdout.buffer.write(f"{document}<|endoftext|>".encode())


if __name__ == "__main__":
    main()
