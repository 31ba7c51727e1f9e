"""What the docs take for granted: the programs, the files that they name, and a hub to download from."""

import json
import lzma
import os
import re
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import gguf
import numpy as np
from support.report import SkipError
from support.serving import INFER, ROOT

BUILD = INFER.parent
TINY = ROOT / "models/tiny.gguf"
STORY = "Once upon a time, there was a little fox named Pip, who lived under a stone bridge.\n"


def run(*command, **keywords):
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, input="Hello\n", **keywords)
    assert result.returncode == 0, f"exit status {result.returncode}: {result.stderr[-1500:]}"
    return result.stdout


def need(program):
    if not shutil.which(program):
        raise SkipError(f"{program} is not installed")
    return program


def outside(variable, name=""):
    if not os.environ.get(variable):
        raise SkipError(f"{variable} is not set")
    return Path(os.environ[variable], name).resolve()


def write_lora(path):
    shape = next(tensor.shape for tensor in gguf.GGUFReader(TINY).tensors if tensor.name == "blk.0.attn_q.weight")
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_tensor("blk.0.attn_q.weight.lora_a", np.full((4, int(shape[0])), 0.01, np.float32))
    writer.add_tensor("blk.0.attn_q.weight.lora_b", np.full((int(shape[1]), 4), 0.01, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_imatrix(path):
    run(need("llama-imatrix"), "-m", TINY, "-f", ROOT / "README.md", "-c", "64", "--chunks", "1", "-t", "1", "-o", path)


def write_llama_2_vocabulary(path):
    path.write_bytes(lzma.decompress(outside("INFER_TEST_DATA", "vocab/llama-spm.gguf.xz").read_bytes()))


# A file's text, a file to copy, or a function that makes it. A block gets those that it names.
FILES = {
    "model.gguf": TINY,
    "a.gguf": TINY,
    "b.gguf": TINY,
    "embedder.gguf": ROOT / "tests/fixtures/bert-mean.gguf",
    "reranker.gguf": ROOT / "tests/fixtures/bert-rank.gguf",
    "model-f16.gguf": lambda path: run(INFER, "quantize", TINY, path, "F16", "--allow-requantize"),
    "imatrix.gguf": write_imatrix,
    "pirate-lora.gguf": write_lora,
    "gloom.gguf": lambda path: run(BUILD / "control_vector", TINY, path, "I am sad.", "I am happy."),
    "llama-2.gguf": write_llama_2_vocabulary,
    "SmolLM2-135M-Instruct": lambda path: path.symlink_to(outside("INFER_TEST_MODEL")),
    "README.md": ROOT / "README.md",
    "text.txt": STORY,
    "request-and-paragraph.txt": STORY,
    "wiki.test.raw": STORY * 60,
    "notes.txt": "Cats sleep all day.\nThe Moon causes the tides.\n",
    "chat.jinja": ROOT / "models/tiny/template.jinja",
    "context.json": '{"messages": [{"role": "user", "content": "Hello"}]}',
    "order.json": '{"type": "object", "properties": {"item": {"type": "string"}}}',
    "reply.json": '{"item": "tea"}',
    "list.gbnf": 'root ::= ("- " [a-z]+ "\\n"?)+',
    "reply.txt": "- tea\n- milk\n",
}


def set_stage(folder, text):
    """Makes `folder` look like a built checkout that also has the files which `text` names."""
    for name in set(re.findall(r"\b(examples|models|tests|tools)/", text)) | {"models"}:
        shutil.copytree(ROOT / name, folder / name)
    (folder / "build").mkdir()
    for program in BUILD.iterdir():
        if program.is_file() and os.access(program, os.X_OK):
            is_server = program.name == "infer-server"
            (folder / "build" / program.name).symlink_to(ROOT / "tests/docs/brief_server.py" if is_server else program)
    for name in FILES.keys() & set(re.findall(r"[\w./-]+", text)):
        source, path = FILES[name], folder / name
        if isinstance(source, str):
            path.write_text(source)
        elif isinstance(source, Path):
            shutil.copy(source, path)
        else:
            source(path)


class Hub(BaseHTTPRequestHandler):
    """Every repository holds the tiny model, and so does every other path."""

    def log_message(self, *_):
        pass

    def do_GET(self):
        body = TINY.read_bytes()
        if self.path.startswith("/api/models/"):
            body = json.dumps(
                {"sha": "c0ffee", "siblings": [{"rfilename": "m-Q4_K_M.gguf", "size": len(body)}]}
            ).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def start_hub():
    hub = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    threading.Thread(target=hub.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{hub.server_port}"
