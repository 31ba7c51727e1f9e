#!/usr/bin/env python3
"""`infer chat` on a terminal: editing a line, the history, and Ctrl-C."""

import ctypes.util
import json
import os
import pty
import select
import sys
import tempfile
import termios
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "peer"))
from support.report import SkipError, passes
from support.serving import INFER, wait_until

MODEL = Path(os.environ["INFER_TEST_DATA"]) / "models/stories260K.gguf"
LEFT, UP = "\x1b[D", "\x1b[A"


def type_lines(lines, locale, has_editor):
    """Returns the user's messages, once Ctrl-C at the prompt has ended the chat."""
    with tempfile.TemporaryDirectory() as folder:
        template, history = Path(folder) / "story.jinja", Path(folder) / "history.json"
        template.write_text("{{ messages[-1].content }}")
        child, terminal = pty.fork()
        if not child:
            arguments = [
                "-m",
                MODEL,
                "--device",
                "cpu",
                "-n",
                "2",
                "--chat-template-file",
                template,
                "--history",
                history,
            ]
            os.execve(
                INFER, [INFER, "chat", *arguments], os.environ | {"LC_ALL": locale, "TERM": "xterm", "NO_COLOR": "1"}
            )

        def takes_keys():
            return not termios.tcgetattr(terminal)[3] & termios.ICANON

        for line in [*lines, "\x03"]:
            shown = b""
            while not shown.endswith(b"\n> "):
                assert select.select([terminal], [], [], 60)[0], shown
                shown += os.read(terminal, 4096)
            wait_until(lambda: takes_keys() == has_editor and ") S " in Path(f"/proc/{child}/stat").read_text())
            os.write(terminal, line.encode())
        assert wait_until(lambda: (found := os.waitpid(child, os.WNOHANG))[0] and found)[1] == 0 and not takes_keys()
        return [message["content"] for message in json.loads(history.read_text()) if message["role"] == "user"]


def arrows_edit_and_recall():
    if not ctypes.util.find_library("edit"):
        raise SkipError("libedit is not installed")
    typed = type_lines([f"Oné{LEFT}c\r", f"{UP} up\tx\r"], "C.UTF-8", True)
    assert typed == ["Oncé", "Oncé up\tx"], typed


def an_ascii_locale_loses_no_text():
    assert type_lines(["Oncé\r"], "C", False) == ["Oncé"]


results = [passes(f"chat_{check.__name__}", check) for check in (arrows_edit_and_recall, an_ascii_locale_loses_no_text)]
sys.exit(not all(results))
