"""Finds the blocks of code in the docs."""

import re
import shlex
import textwrap
from dataclasses import dataclass

FENCED = re.compile(r"^(?: *<!-- not run: ([^\n]*) -->\n+)?( *)```(\w*)\n(.*?)^\2```$", re.M | re.S)
INDENTED_C = re.compile(r"^    #(?:define|include) .*\n(?:\n*    .*\n)*", re.M)


@dataclass
class Block:
    name: str
    language: str
    text: str
    why_not_run: str | None = None

    def commands(self):
        """The words of each simple command of a shell block, without the variables that come first."""
        for line in self.text.replace("\\\n", " ").splitlines():
            words = shlex.shlex(line.removeprefix("$ "), posix=True, punctuation_chars=True)
            words.whitespace_split = True
            if self.language == "console" and not line.startswith("$ "):
                continue
            command = []
            for word in [*words, ";"]:
                if word in (";", "|", "&", "&&", "||"):
                    yield from [command] if command else []
                    command = []
                elif command or not re.match(r"\w+=", word):
                    command.append(word)


def line_of(text, offset):
    return text.count("\n", 0, offset) + 1


def read_blocks(root):
    for path in [root / "README.md", *sorted(root.glob("docs/*.md")), *root.glob("models/*.md")]:
        page = path.read_text("utf-8")
        found = list(FENCED.finditer(page))
        assert 2 * len(found) == len(re.findall(r"^ *(```|~~~)", page, re.M)), f"{path} has a fence that was not read"
        for match in found:
            text = textwrap.dedent(match[4])
            language = match[3] or ("console" if text.startswith("$ ") else "sh")
            yield Block(f"{path.relative_to(root)}:{line_of(page, match.start(3))}", language, text, match[1])
    manual = (root / "infer.h").read_text("utf-8").partition("\n*/\n")[0]
    for match in INDENTED_C.finditer(manual):
        yield Block(f"infer.h:{line_of(manual, match.start())}", "c", textwrap.dedent(match[0]))
