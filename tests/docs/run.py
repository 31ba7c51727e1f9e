#!/usr/bin/env python3
"""Runs every block of code in the README, docs/ and the header's opening comment, as `make test-docs`.

Each block runs in a folder of its own that stage.py prepares. One that no test can run has `<!-- not run: REASON -->`
on the line before it: its programs, flags and make targets are then checked, and it is reported as a skip. Blocks
marked `text` are output or diagrams. Needs Python's gguf and openai.
"""

import contextlib
import json
import os
import re
import shlex
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "peer"))
from blocks import read_blocks
from stage import BUILD, TINY, need, run, set_stage, start_hub
from support.report import SkipError, passes
from support.serving import INFER, ROOT, Server

HERE = Path(__file__).resolve().parent
HUB = start_hub()
BUILT_TARGETS = {"all", "examples", "server", "train"}
FALLIBLE = re.findall(
    r"^INFER_API [^(;]*\b(infer_\w+)\([^;{]*infer_error \*err\);", (ROOT / "infer.h").read_text(), re.M
)


# ---- C ----


def run_c(block, folder):
    """A whole program runs as it is, and a fragment in a main of ours. All link the one compiled library."""
    source = f'#line {int(block.name.split(":")[1]) + 1} "{block.name.split(":")[0]}"\n'
    source += re.sub(r"^ *\.\.\.$", "", block.text, flags=re.M)
    if not re.search(r"\bmain\(", source):
        model = "reranker" if "infer_rank(" in source else "embedder" if "infer_embed(" in source else "model"
        is_top_level = re.search(r"^(#include|\w[\w *]* \**\w+\(.*\) \{$)", block.text, re.M)
        outside, inside = (source, "") if is_top_level else ("", source)
        checks = "".join(f"#define {name}(...) CHECKED({name}(__VA_ARGS__))\n" for name in FALLIBLE)
        source = f'#include "fragment.h"\n{outside}{checks}int main(void) {{\nset_stage("{model}.gguf");\n{inside}}}\n'
    set_stage(folder, source)
    (folder / "app.c").write_text(source)
    flags = ["-std=c99", "-Wall", "-Werror", "-Wno-unused", "-iquote", BUILD / "linked", "-I", ROOT, f"-I{HERE}"]
    libraries = [BUILD / "cli/infer.o", "-lm", "-pthread", *(["-lvulkan"] if "<vulkan/" in source else [])]
    run(*shlex.split(os.environ.get("CC", "cc")), *flags, "app.c", *libraries, cwd=folder)
    run("./a.out", cwd=folder)


# ---- Commands ----


def check_make(words):
    """Returns whether all that this command would build has been built."""
    makefile = (ROOT / "Makefile").read_text() + (ROOT / "shaders/compile.sh").read_text()
    settings = [word for word in words if "=" in word]
    for name in (setting.partition("=")[0] for setting in settings):
        assert re.search(rf"\$[({{]{name}\b", makefile), f"the build reads no variable {name}"
    goals = [word for word in words if "=" not in word and not word.startswith("-")]
    phony = " ".join(re.findall(r"^\.PHONY:(.*)", makefile, re.M)).split()
    for goal in set(goals) - set(phony):
        run("make", "--dry-run", goal, cwd=ROOT, env=os.environ | {"MAKEFLAGS": ""})
    return not settings and all(
        goal in BUILT_TARGETS or (BUILD / goal.removeprefix("build/")).is_file() for goal in goals
    )


def check_flags(words):
    """Of our own programs and scripts. Other people's are not checked."""
    if re.fullmatch(r"python3?|bash", words[0]):
        words = words[1:]
    name = Path(words[0]).name
    if name in ("infer", "infer-server", "infer-train"):
        manual = run(BUILD / name, *words[1:2] * (name == "infer"), "--help")
    elif re.match(r"(tools|tests|examples|models|packaging|\.ci)/", words[0]):
        assert (ROOT / words[0]).is_file(), f"there is no {words[0]}"
        manual = (ROOT / words[0]).read_text()
    else:
        return
    for flag in (word for word in words if re.match(r"--?[a-z]", word)):
        assert re.search(rf"(?<![\w-]){re.escape(flag)}(?![\w-])", manual), f"{words[0]} has no {flag}"


def run_script(interpreter, script, folder):
    """The hub stands for every other host, so nothing leaves this machine. Port 8080 is a server of our own."""
    settings = {"PATH": f"{folder}/build:{os.environ['PATH']}", "INFER": str(INFER), "INFER_CACHE": f"{folder}/cache"}
    settings |= {"HF_ENDPOINT": HUB, "HF_TOKEN": "", "http_proxy": HUB, "https_proxy": HUB, "no_proxy": "127.0.0.1"}
    settings |= {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1", "OMPI_MCA_pml": "ob1"}
    settings |= {"OMPI_MCA_rmaps_base_oversubscribe": "1", "OMPI_MCA_btl": "self,vader"}
    script = script.replace("https://example.com", HUB)
    with contextlib.ExitStack() as servers:
        if re.search(r"^[^#\n]*8080", script, re.M):
            script = script.replace("8080", str(servers.enter_context(Server("-m", TINY, "-c", 1024)).port))
        return run(*interpreter, "-c", script, cwd=folder, env=os.environ | settings)


def run_shell(block, folder):
    """In a block whose commands begin with `$ `, the other lines are what they must print."""
    commands = list(block.commands())
    unbuilt = [words for words in commands if words[0] == "make" and not check_make(words[1:])]
    if block.why_not_run or unbuilt:
        for words in commands:
            check_flags(words)
        reason = block.why_not_run or f"`{shlex.join(unbuilt[0])}` is a whole build, test run or download"
        raise SkipError(f"{reason}; its targets and flags exist")
    set_stage(folder, block.text)
    lines = block.text.splitlines()
    typed = [line[2:] for line in lines if line.startswith("$ ")] if block.language == "console" else lines
    output = run_script(["bash", "-e", "-o", "pipefail"], "\n".join(["make() { :; }", *typed]), folder)
    if block.language == "console":
        assert output.splitlines() == [line for line in lines if not line.startswith("$ ")], f"it printed {output!r}"


# ---- The rest ----


def run_python(block, folder):
    set_stage(folder, block.text)
    run_script([sys.executable], "import openai\n" * ("openai." in block.text) + block.text, folder)


def run_json(block, folder):
    if isinstance(json.loads(block.text), list) and '"role"' in block.text:
        (folder / "talk.json").write_text(block.text)
        run(INFER, "chat", "-m", TINY, "--history", folder / "talk.json", "-n", "1")


def run_cmake(block, folder):
    if not (ROOT / ".git").exists():
        raise SkipError("this is not a git checkout")
    (folder / "app.c").write_text('#include "infer.h"\nint main(void) { return INFER_OK; }\n')
    start = "cmake_minimum_required(VERSION 3.14)\nproject(app C)\nadd_executable(app app.c)\n"
    (folder / "CMakeLists.txt").write_text(start + block.text)
    commit = run("git", "-C", ROOT, "rev-parse", "HEAD").strip()
    run(need("cmake"), "-B", "out", f"-DINFER_URL={ROOT}", f"-DINFER_COMMIT={commit}", cwd=folder)
    run("cmake", "--build", "out", cwd=folder)
    run("out/app", cwd=folder)


RUNNERS = {
    "c": run_c,
    "sh": run_shell,
    "console": run_shell,
    "python": run_python,
    "json": run_json,
    "cmake": run_cmake,
}


def run_block(block):
    assert block.language in RUNNERS, f"nothing runs blocks of {block.language}"
    if block.why_not_run and RUNNERS[block.language] is not run_shell:
        raise SkipError(block.why_not_run)
    with tempfile.TemporaryDirectory() as folder:
        RUNNERS[block.language](block, Path(folder))


def main():
    wanted = os.environ.get("TEST_FILTER", "")
    blocks = [block for block in read_blocks(ROOT) if block.language != "text" and wanted in block.name]
    results = [passes(block.name, run_block, block) for block in blocks]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
