#!/usr/bin/env python3
"""`infer pull` and -hf, against a mock of the hub on the loopback address."""

import hashlib
import json
import os
import shutil
import struct
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

sys.path.insert(0, str(Path(__file__).parent.parent / "peer"))
from support.report import passes
from support.serving import INFER

MODEL = (Path(os.environ["INFER_TEST_DATA"]) / "models/stories260K.gguf").read_bytes()
OTHER_VERSION = MODEL.replace(b"llama", b"LLAMA", 1)[:-4] + b"\0\0\0\0"
TOKEN = "hf_made_up_for_this_test"


class Hub(BaseHTTPRequestHandler):
    """Serves `files` as the repository a/b. It sends downloads on to a second port, as the real one does to its CDN."""

    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in ({"Content_Length": len(body)} | headers).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()

    def do_GET(self):
        seen.append((self.server, self.path, self.headers))
        if self.server is store:
            return self.send_file(unquote(self.path[1:].split("?")[0]))
        if settings.get("gated") and self.headers["Authorization"] != f"Bearer {TOKEN}":
            return self.answer(401)
        if self.path.startswith("/a/b/resolve/c0ffee/"):
            return self.answer(302, Location=f"{url(store)}/{self.path.split('/', 5)[5]}")
        if not self.path.startswith("/api/models/a/b?"):
            return self.answer(404)
        siblings = [{"rfilename": name, "size": settings.get("size", len(data))} for name, data in files.items()]
        listing = json.dumps({"sha": "c0ffee", "siblings": siblings}).encode()
        self.answer(200, listing)
        self.wfile.write(listing)

    def send_file(self, name):
        if name not in files or settings.get("breaks_left") == 0:
            return self.answer(404)
        data, tag = files[name], f'"{hashlib.sha256(files[name]).hexdigest()}"'
        resumes = self.headers["Range"] and self.headers["If-Range"] == tag and not settings.get("has_no_ranges")
        first = int(self.headers["Range"][6:-1]) if resumes else 0
        extent = {"Content_Range": f"bytes {first}-{len(data) - 1}/{len(data)}"} if resumes else {}
        self.answer(206 if resumes else 200, data[first:], ETag=tag, **extent)
        if "breaks_left" in settings:
            settings["breaks_left"] -= 1
            data = data[: first + 100_000]
        self.wfile.write(data[first:])


def url(server):
    return f"http://127.0.0.1:{server.server_port}"


def infer(*arguments, **environment):
    own = {"HF_ENDPOINT": url(hub) + "/", "INFER_CACHE": str(cache), "HF_TOKEN": "", "no_proxy": "*"}
    return subprocess.run([INFER, *arguments], capture_output=True, text=True, env=os.environ | own | environment)


def pull(name, **environment):
    result = infer("pull", name, **environment)
    assert result.returncode == 0, result.stderr
    return Path(result.stdout.strip())


def fails(name, words, **environment):
    result = infer("pull", name, **environment)
    assert result.returncode == 1 and words in result.stderr and not result.stdout, result
    assert not [path for path in cache.rglob("*.gguf") if ".partial" not in path.parts]


def types_are_chosen_by_whole_words():
    names = "mmproj-Q4_K_M", "m-BF16", "m-F16", "m-Q4_K", "m-Q4_K_M", "sub dir/m.q8_0"
    files.update({f"{name}.gguf": MODEL for name in names})
    fails("a/b:Q2_K", "no GGUF file of type Q2_K")
    found = [pull(f"a/b{suffix}").name for suffix in ("", ":f16", ":Q4_K", ":Q8_0")]
    assert found == ["m-Q4_K_M.gguf", "m-F16.gguf", "m-Q4_K.gguf", "m.q8_0.gguf"], found


def hf_downloads_once():
    files["m.gguf"] = MODEL
    command = "run", "-hf", "a/b", "--device", "cpu", "-p", "Once upon", "--temp", "0", "-n", "2"
    assert infer(*command).stdout.startswith(" a time")
    seen.clear()
    assert infer(*command).stdout.startswith(" a time") and not seen
    pull("a/b").unlink()
    assert pull("a/b").read_bytes() == MODEL


def downloads_resume():
    files["m.gguf"], settings["breaks_left"] = MODEL, 2
    fails("a/b", "404")
    del settings["breaks_left"]
    assert pull("a/b").read_bytes() == MODEL and seen[-1][2]["Range"] == "bytes=199997-", seen[-1][2]


def a_changed_file_starts_again():
    for number, change in enumerate(
        [lambda: files.update({"m.gguf": OTHER_VERSION}), lambda: settings.update(has_no_ranges=1)]
    ):
        files["m.gguf"], settings["breaks_left"] = MODEL, 1
        assert infer("pull", f"{url(store)}/m.gguf?try={number}").returncode == 1
        del settings["breaks_left"]
        change()
        assert pull(f"{url(store)}/m.gguf?try={number}").read_bytes() == files["m.gguf"]


def broken_downloads_are_no_models():
    for data, words in (b"<!doctype html><p>Sign in", "HTML"), (MODEL[:-999], "no model"):
        files["m.gguf"] = data
        fails("a/b", words)
        fails(f"{url(store)}/m.gguf", words)
    files["m.gguf"], settings["size"] = MODEL, 5
    fails("a/b", "should have 5")


def write_part(number):
    def entry(key, kind, value):
        return struct.pack("<Q", len(key)) + key + struct.pack("<I", kind) + value

    keys = entry(b"split.no", 2, struct.pack("<H", number)) + entry(b"split.count", 2, struct.pack("<H", 2))
    keys += entry(b"split.tensors.count", 5, struct.pack("<i", 2))
    tensor = struct.pack("<Q", 2) + b"t%d" % number + struct.pack("<IQIQ", 1, 8, 0, 0)
    head = b"GGUF" + struct.pack("<IQQ", 3, 1, 3) + keys + tensor
    return head + bytes(-len(head) % 32 + 32)


def split_files_come_whole_or_not_at_all():
    files["Q8_0/m-00001-of-00002.gguf"] = write_part(0)
    fails("a/b:Q8_0", "m-00002-of-00002.gguf")
    files["Q8_0/m-00002-of-00002.gguf"] = write_part(1)
    for name in "a/b:Q8_0", f"{url(store)}/Q8_0/m-00002-of-00002.gguf?x":
        first = pull(name)
        assert first.name == "m-00001-of-00002.gguf" and len(list(first.parent.glob("*.gguf"))) == 2


def safetensors_are_converted():
    shapes = {"embed_tokens": [4, 32], "norm": [32], "layers.0.input_layernorm": [32]}
    shapes |= {"layers.0.post_attention_layernorm": [32]}
    shapes |= {f"layers.0.self_attn.{name}_proj": [32, 32] for name in "qkvo"}
    shapes |= {f"layers.0.mlp.{name}_proj": [32, 32] for name in ("gate", "up", "down")}
    header, size = {}, 0
    for name, shape in shapes.items():
        start, size = size, size + 4 * 32 * (shape[0] if len(shape) == 2 else 1)
        header[f"model.{name}.weight"] = {"dtype": "F32", "shape": shape, "data_offsets": [start, size]}
    config = {"architectures": ["LlamaForCausalLM"], "hidden_size": 32, "intermediate_size": 32, "vocab_size": 4}
    config |= {"num_hidden_layers": 1, "num_attention_heads": 1, "tie_word_embeddings": True}
    tokenizer = {"pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False}}
    tokenizer["model"] = {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2, "c": 3}, "merges": [["a", "b"]]}
    text = json.dumps(header).encode()
    files["model.safetensors"] = struct.pack("<Q", len(text)) + text + b"\x3d" * size
    files.update({"config.json": json.dumps(config).encode(), "tokenizer.json": json.dumps(tokenizer).encode()})
    files.update({"pytorch_model.bin": b"", "1_Pooling/config.json": b"{}", "../x/config.json": b""})
    for suffix, kind in ("", "Q8_0"), (":q4_0", "Q4_0"):
        path = pull(f"a/b{suffix}")
        assert path.name == f"b-{kind}.gguf" and kind in infer("info", "-m", path).stdout.upper()
    assert not [path for _, path, _ in seen if "pytorch" in path or "/x/" in path]
    assert not [path for path in (cache / ".partial").rglob("*") if path.is_file()]


def the_token_goes_to_the_hub_alone():
    files["m.gguf"], settings["gated"] = MODEL, True
    fails("a/b", "HF_TOKEN")
    fails("a/b", "not a token", HF_TOKEN="a\nX-Other: b")
    spy = cache / "curl"
    spy.write_text(f'#!/bin/sh\necho "$@" >>{cache}/arguments\nexec {shutil.which("curl")} "$@"\n')
    spy.chmod(0o755)
    result = infer("pull", "a/b", HF_TOKEN=TOKEN + "\r\n", PATH=f"{cache}:{os.environ['PATH']}")
    assert result.returncode == 0 and TOKEN not in result.stderr + (cache / "arguments").read_text()
    pull(f"{url(store)}/m.gguf", HF_TOKEN=TOKEN)
    assert not [headers for server, _, headers in seen if server is store and headers["Authorization"]]


def names_stay_inside_the_cache():
    for name in "a", "../b", "a/..", "a/b/c", "a/b:", "a/b:../x", "file:///a.gguf":
        fails(name, "names no model")
    fails("a/c", "no such model")
    files["sub/..\\..\x1b.gguf"] = MODEL
    assert pull("a/b").parent == cache / "a/b"


def two_at_once_share_one_download():
    files["m.gguf"] = MODEL
    threads = [threading.Thread(target=infer, args=("pull", "a/b")) for _ in range(3)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert pull("a/b").read_bytes() == MODEL and sum(server is store for server, _, _ in seen) == 1


hub, store = (ThreadingHTTPServer(("127.0.0.1", 0), Hub) for _ in range(2))
for mock in hub, store:
    mock.handle_error = lambda *_: None  # curl hangs up on an answer that it cannot resume from
    threading.Thread(target=mock.serve_forever, daemon=True).start()
results = []
for check in (
    types_are_chosen_by_whole_words,
    hf_downloads_once,
    downloads_resume,
    a_changed_file_starts_again,
    broken_downloads_are_no_models,
    split_files_come_whole_or_not_at_all,
    safetensors_are_converted,
    the_token_goes_to_the_hub_alone,
    names_stay_inside_the_cache,
    two_at_once_share_one_download,
):
    with tempfile.TemporaryDirectory() as folder:
        cache, files, settings, seen = Path(folder), {}, {}, []
        results.append(passes(f"pull_{check.__name__}", check))
sys.exit(not all(results))
