#!/usr/bin/env python3
"""Compares `infer template` with Jinja2 as Transformers sets it up: the same text, or an error from both."""

import json
import os
import subprocess
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from transformers.utils.chat_template_utils import _compile_jinja_template

HERE = Path(__file__).resolve().parent
INFER = os.environ.get("INFER", HERE.parents[1] / "build" / "infer")
NOW = datetime(2025, 7, 10, 14, 5, 9, tzinfo=UTC)

PROPERTIES = {
    "city": {"type": "string", "description": "A city, such as <Zürich> or 'Köln'"},
    "days": {"type": "integer", "description": "How many", "default": 3, "minimum": 0.5},
    "unit": {"type": "string", "enum": ["c", "f"], "description": "The unit", "nullable": True},
    "tags": {"type": "array", "items": {"type": "string"}, "description": "Tags"},
    "place": {"type": "object", "description": "Where", "properties": {"x": {"type": "number"}}, "required": ["x"]},
}
PARAMETERS = {"type": "object", "properties": PROPERTIES, "required": ["city"]}
NO_PARAMETERS = {"type": "object", "properties": {}}
TOOLS = [
    {"type": "function", "function": {"name": "weather", "description": "a<b é\nnext", "parameters": PARAMETERS}},
    {"type": "function", "function": {"name": "time", "description": "The time", "parameters": NO_PARAMETERS}},
]
ARGUMENTS = {"city": '東京 "x" \\ \n', "days": 2, "tags": ["a", "b'c"], "place": {"x": 1e-7, "y": None, "z": True}}


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def call(identifier, name, arguments):
    return {"id": identifier, "type": "function", "function": {"name": name, "arguments": arguments}}


def conversations():
    system, user = say("system", " Be brief.\n"), say("user", "Héllo, 世界 🙂 <b>&\u00a0")
    answer, again = say("assistant", "\nHi!\r\n\nThere. "), say("user", "And {{ now }}?")
    calls = [call("abcdefghi", "weather", ARGUMENTS), call("123456789", "time", {})]
    as_text = [call("abcdefghi", "weather", json.dumps(ARGUMENTS))]
    results = [say("tool", '{"t": 1.0}', tool_call_id=c["id"], name=c["function"]["name"]) for c in calls]
    thought = {"reasoning_content": "\nHmm.\n", "thinking": "Hmm."}
    parts = [{"type": "text", "text": "One "}, {"type": "image"}, {"type": "text", "text": "two"}]
    yield {"messages": [user]}
    yield {"messages": []}
    yield {"messages": [system, user, answer, again], "tools": None, "documents": None, "enable_thinking": False}
    yield {"messages": [user, answer], "add_generation_prompt": False}
    yield {"messages": [system, user], "tools": TOOLS, "enable_thinking": True, "reasoning_effort": "high"}
    yield {"messages": [user, say("assistant", "", tool_calls=calls[:1], **thought), results[0]], "tools": TOOLS}
    yield {"messages": [user, say("assistant", "So:", tool_calls=calls), *results, answer, again], "tools": TOOLS}
    yield {"messages": [system, user, say("assistant", None, tool_calls=as_text), results[0]], "tools": TOOLS}
    yield {"messages": [user, say("assistant", "<think>\nA\n</think>\n\nB"), again, {**answer, **thought}]}
    yield {"messages": [say("system", parts[:1]), say("user", parts), say("assistant", parts[:1]), again]}
    yield {"messages": [user], "documents": [{"title": "T", "text": "x\ny", "doc_id": 1}], "thinking": True}
    bare_tools = [{"name": "weather", "description": "d", "parameter_definitions": PROPERTIES}]
    yield {"messages": [user], "tools": bare_tools, "functions": "[]", "datetime": "today", "guideline": "Be kind."}


def theirs(source, context):
    try:
        return _compile_jinja_template(source).render(**context, strftime_now=NOW.replace(tzinfo=None).strftime)
    except Exception:
        return None


def ours(source, context):
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(source.encode())
        command = [INFER, "template", "--template-file", file.name, "--context", "-", "--now", f"{NOW.timestamp():.0f}"]
        result = subprocess.run(command, input=json.dumps(context).encode(), capture_output=True)
    assert result.returncode in (0, 1), result.stderr.decode()
    return (None if result.returncode else result.stdout.decode()), result.stderr.decode()


def real_templates(data):
    paths = sorted(data.glob("*/*.jinja"))
    assert paths
    for path in paths:
        source = path.read_bytes().decode()
        for index, conversation in enumerate(conversations()):
            context = {"bos_token": "<s>", "eos_token": "</s>", "add_generation_prompt": True, **conversation}
            yield f"{path.name} {index}", source, context, theirs(source, context)


def rendered_cases(data):
    for case in json.loads((data / "rendered-cases.json").read_text()):
        if case["jinja2_agrees"]:
            yield case["name"], case["template"], case["context"], case["expected"]


def language(_):
    context = {"s": " Héllo, wörld ", "n": None, "d": {"b": 1, "A": [2.5, "x"], "items": 3}, "l": [3, 1, 2]}
    context["people"] = [{"name": "b", "age": 2}, {"name": "A", "age": 1, "pet": {"kind": "cat"}}]
    for line in (HERE / "template_cases.txt").read_text().splitlines():
        source = line.replace("⏎", "\n").replace("␍", "\r")
        yield line, source, context, theirs(source, context)


def main():
    failed = False
    data = os.environ.get("INFER_TEST_DATA")
    for check in (language, rendered_cases, real_templates):
        if os.environ.get("TEST_FILTER", "") not in check.__name__:
            continue
        if not data and check is not language:
            print(f"skip {check.__name__}: INFER_TEST_DATA is not set")
            continue
        texts = errors = wrong = 0
        for name, source, context, expected in check(Path(data or "") / "templates"):
            actual, message = ours(source, context)
            texts, errors = texts + (expected is not None), errors + (expected is None)
            if actual != expected:
                wrong += 1
                start = max(len(os.path.commonprefix([actual or "", expected or ""])) - 20, 0)
                shown = [text and text[start : start + 100] for text in (actual, expected)]
                print(f"    {name[:100]}: {shown[0]!r} is not {shown[1]!r} {message.strip()}")
        print(f"    {texts} texts and {errors} errors\n{'FAIL' if wrong else 'ok  '} {check.__name__}", flush=True)
        failed |= wrong > 0
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
