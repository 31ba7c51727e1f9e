#!/usr/bin/env python3
"""Checks constraints against the JSON Schema test suite, and validates random replies with jsonschema and Pydantic.
With --time, times masks on the same schemas and on llama.cpp's grammars instead."""

import datetime
import decimal
import enum
import ipaddress
import json
import lzma
import os
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path
from typing import Annotated, Any, Literal

import jsonschema
from pydantic import BaseModel, ConfigDict, Field

ROOT = Path(__file__).resolve().parents[2]
INFER = os.environ.get("INFER", ROOT / "build" / "infer")
VALID_ACCEPTED_AT_LEAST = 519


class Colour(enum.Enum):
    RED = "red"
    GREEN = "grün"
    BLUE = 'blue "sky"'


class Address(BaseModel):
    street: str
    city: str = Field(min_length=1, max_length=40)
    code: str = Field(pattern=r"^[0-9]{5}(-[0-9]{4})?$")


class Line(BaseModel):
    model_config = ConfigDict(extra="forbid")
    name: str = Field(max_length=100)
    quantity: int = Field(ge=1, le=999)
    price: float = Field(gt=0, lt=10000)
    colours: set[Colour] = set()


class Order(BaseModel):
    id: uuid.UUID
    placed: datetime.datetime
    address: Address
    lines: list[Line] = Field(min_length=1, max_length=5)
    note: str | None = None


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = Field(gt=0, le=9)


class Dog(BaseModel):
    kind: Literal["dog", "puppy"]
    friends: list["Pet"] = []


Pet = Annotated[Cat | Dog, Field(discriminator="kind")]


class Everything(BaseModel):
    pet: Pet
    share: float = Field(gt=-0.1, lt=1e-3)
    step: int = Field(multiple_of=25, ge=-130)
    cost: decimal.Decimal = Field(max_digits=5, decimal_places=2)
    pair: tuple[int, bool]
    counts: dict[str, int]
    day: datetime.date
    clock: datetime.time
    span: datetime.timedelta
    old: ipaddress.IPv4Address
    new: ipaddress.IPv6Address
    extra: Any = None
    labels: set[str]


def string(**keywords):
    return {"type": "string", **keywords}


def closed(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


SAFE = 2**53 - 1
ZOD_EMAIL = r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$"
FORMATS = "date time date-time duration uuid email uri hostname ipv4 ipv6 json-pointer uri-reference".split(" ")  # noqa: SIM905
SCHEMAS = {
    "order": Order.model_json_schema(),
    "everything": Everything.model_json_schema(),
    "zod": closed(
        email=string(format="email", pattern=ZOD_EMAIL),
        age={"type": "integer", "minimum": -SAFE, "maximum": SAFE},
        tags={"type": "object", "propertyNames": string(), "additionalProperties": string(maxLength=20)},
        shape={"oneOf": [closed(kind={"const": kind}, size={"type": "number"}) for kind in ("box", "ball")]},
    ),
    "essay": closed(title=string(pattern="^.{1,80}$"), body=string(minLength=10, maxLength=5000)),
    "any": {},
    "notes": {"type": "array", "items": string(maxLength=120), "maxItems": 8},
    "lengths": string(pattern="^(abc|é😀)+x?$", minLength=7, maxLength=9),
    "fractions": {"type": "number", "not": {"type": "integer"}, "exclusiveMinimum": -1.5, "maximum": 12.25},
    **{name: string(format=name) for name in FORMATS},
}
SENTENCE = "The committee met on Tuesday to review the harbour's budget, and put off its vote until the spring. "
ORDER = {
    "id": "3f2b8c1e-9d4a-4b7e-8a21-5c6d7e8f9a0b",
    "placed": "2024-02-29T14:05:00Z",
    "address": {"street": "12 Harbour Lane, second floor", "city": "Portland", "code": "97205"},
    "lines": [
        {"name": "Waxed cotton jacket with hood", "quantity": 2, "price": 149.5, "colours": ["red"]},
        {"name": "Wool socks, pack of three", "quantity": 12, "price": 18.99},
    ],
    "note": "Please leave the parcel with the neighbour if nobody answers.",
}
ZOD = {"email": "orders@example.com", "age": 41, "tags": {"team": "north"}, "shape": {"kind": "box", "size": 2.5}}
TIMED_VALUES = {
    "order": ORDER,
    "zod": ZOD,
    "essay": {"title": SENTENCE[:70], "body": SENTENCE * 10},
    "any": ORDER,
    "notes": [SENTENCE] * 5,
}
TIMED_TEXTS = {
    "json": json.dumps(ORDER, indent=2),
    "c": "int sum(int count){int total = 0;for(int i = 0; i<count; i = i+1){total = total+square(i);}return total;}",
    "chess": "1. e4 e5\n2. Nf3 Nc6\n3. Bb5 a6\n4. Bxc6 dxc6\n5. O-O f6\n",
    "english": (SENTENCE * 2).strip(),
    "japanese": "すべての人間は、生まれながらにして自由であり、かつ、尊厳と権利とについて平等である。",
    "list": f"- {SENTENCE}\n" * 3,
}


def write(path, text):
    path.write_text(text, "utf-8")
    return path


def status(schema_file, text):
    command = [INFER, "grammar", "--json-schema-file", schema_file, "--check", "-"]
    return subprocess.run(command, input=text.encode(), capture_output=True).returncode


def drive(scratch, *arguments):
    return subprocess.run([scratch / "constraints", scratch / "qwen2.gguf", *arguments], stdout=-1, check=True).stdout


def check_walks(scratch, schemas, count):
    """Returns the finished replies for each schema."""
    files = [write(scratch / f"{i}.json", json.dumps(schema)) for i, schema in enumerate(schemas)]
    output = drive(scratch, "walk", *(word for file in files for word in (file, str(count))))
    replies = [part.decode().split("\0")[:-1] for part in output.split(b"\1")[:-1]]
    for schema, texts in zip(schemas, replies, strict=True):
        validator = jsonschema.Draft202012Validator(
            schema, format_checker=jsonschema.Draft202012Validator.FORMAT_CHECKER
        )
        assert len(texts) >= count / 2, f"only {len(texts)} replies to {schema} finished"
        for text in texts:
            error = next(validator.iter_errors(json.loads(text)), None)
            # jsonschema divides in binary, so it finds that 0.07 is no multiple of 0.01.
            if error and error.validator == "multipleOf":
                error = decimal.Decimal(repr(error.instance)) % decimal.Decimal(repr(error.validator_value))
            assert not error, f"{error}\nin {text!r}"
    return replies


def test_suite(data, scratch):
    compiled, refused, valid, accepted, all_valid = [], 0, 0, 0, 0
    for path in sorted((data / "json-schema").glob("*.json")):
        for group in json.loads(path.read_text("utf-8")):
            schema_file = write(scratch / "schema.json", json.dumps(group["schema"]))
            all_valid += sum(test["valid"] for test in group["tests"])
            if status(schema_file, "") == 2:
                refused += 1
                continue
            compiled.append(group["schema"])
            for test in group["tests"]:
                result = status(schema_file, json.dumps(test["data"]))
                assert result == 1 or (result == 0 and test["valid"]), f"{path.name}: {test['description']}"
                valid += test["valid"]
                accepted += result == 0
                if result and test["valid"] and "--verbose" in sys.argv:
                    print(f"    not accepted: {path.name}: {group['description']}: {json.dumps(test['data'])}")
    print(f"    {len(compiled)} schemas compiled and {refused} refused")
    print(f"    {accepted} of their {valid} valid instances accepted; the suite has {all_valid}")
    assert accepted >= VALID_ACCEPTED_AT_LEAST
    # jsonschema would fetch another metaschema, and Python's patterns have no \p.
    local = [schema for schema in compiled if "localhost" not in str(schema) and "\\p" not in str(schema)]
    check_walks(scratch, local, 30)


def random_replies(_, scratch):
    replies = dict(zip(SCHEMAS, check_walks(scratch, list(SCHEMAS.values()), 200), strict=True))
    for text in replies["order"]:
        Order.model_validate_json(text)


def written_by_people(_, scratch):
    for name, value in TIMED_VALUES.items():
        schema_file = write(scratch / "schema.json", json.dumps(SCHEMAS[name]))
        for style in ({}, {"indent": 4}, {"indent": "\t"}, {"separators": (",", ":")}, {"sort_keys": True}):
            assert status(schema_file, json.dumps(value, **style) + "\n") == 0, f"{name} with {style}"


def time_masks(data, scratch):
    pairs = []
    for name, value in TIMED_VALUES.items():
        for indent in (None, 2):
            pairs.append(write(scratch / f"{name}-{indent}.json", json.dumps(SCHEMAS[name])))
            pairs.append(write(scratch / f"{name}-{indent}.txt", json.dumps(value, indent=indent)))
    for name, text in TIMED_TEXTS.items():
        pairs += [data / "grammars" / f"{name}.gbnf", write(scratch / f"{name}.txt", text)]
    print(drive(scratch, "time", *pairs).decode())


def main():
    if not os.environ.get("INFER_TEST_DATA"):
        print("skip schemas: INFER_TEST_DATA is not set")
        return 0
    data, failed, times = Path(os.environ["INFER_TEST_DATA"]), False, "--time" in sys.argv
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        (scratch / "qwen2.gguf").write_bytes(lzma.decompress((data / "vocab" / "qwen2.gguf.xz").read_bytes()))
        compiler = ["cc", "-O2" if times else "-O1", "-DINFER_STATIC", f"-I{ROOT}", ROOT / "tools" / "constraints.c"]
        subprocess.run([*compiler, "-o", scratch / "constraints", "-lm"], check=True)
        for check in [time_masks] if times else [written_by_people, random_replies, test_suite]:
            try:
                check(data, scratch)
                print(f"ok   schemas_{check.__name__}")
            except (AssertionError, ValueError, subprocess.CalledProcessError) as error:
                print(f"    {str(error)[:2000]}\nFAIL schemas_{check.__name__}")
                failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
