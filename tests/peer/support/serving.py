"""An infer-server of the test's own, on a free port of the loopback address."""

import http.client
import json
import os
import re
import subprocess
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
INFER = Path(os.environ.get("INFER", ROOT / "build/infer")).resolve()
SERVER = INFER.with_name("infer-server")


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
    return result


class Server:
    """Leaving the `with` block stops it, and checks that it ends well: the sanitizers report through its status."""

    def __init__(self, *arguments, environment=None):
        self.log_file = tempfile.NamedTemporaryFile()  # noqa: SIM115
        command = [SERVER, "--port", "0", "--device", "cpu", "-t", "1", *map(str, arguments)]
        settings = os.environ | (environment or {})
        settings.pop("LOCPATH", None)  # with it, glibc's newlocale leaks, and GnuTLS's libraries call that
        self.process = subprocess.Popen(command, stderr=self.log_file, env=settings)

    def log(self):
        return Path(self.log_file.name).read_text(errors="replace")

    def __enter__(self):
        wait_until(lambda: self.process.poll() is not None or re.search(r"serving .*:\d+\n", self.log()))
        assert self.process.poll() is None, self.log()
        self.port = int(re.search(r"serving .*:(\d+)\n", self.log())[1])
        self.url = f"http://127.0.0.1:{self.port}"
        return self

    def __exit__(self, *_):
        self.process.terminate()
        try:
            assert self.process.wait(60) == 0, self.log()[-3000:]
        finally:
            self.process.kill()

    def send(self, path, body=None, headers=None, method=None):
        """Returns the connection, with its answer unread."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        data = json.dumps(body) if isinstance(body, dict) else body
        connection.request(method or ("GET" if body is None else "POST"), path, data, headers or {})
        return connection

    def ask(self, *arguments, **keywords):
        return read_answer(self.send(*arguments, **keywords))

    def ok(self, *arguments, **keywords):
        status, answer = self.ask(*arguments, **keywords)
        assert status == 200, answer
        return answer

    def metric(self, name):
        return float(re.search(rf"^infer_{name} (.*)", self.ok("/metrics"), re.M)[1])


def read_answer(connection):
    """The status, and the JSON, the list of events or the text."""
    response = connection.getresponse()
    text, kind = response.read().decode(), response.getheader("Content-Type", "")
    connection.close()
    if "event-stream" in kind:
        events = [event.removeprefix("data: ") for event in text.split("\n\n")[:-1]]
        return response.status, [event if event == "[DONE]" else json.loads(event) for event in events]
    return response.status, json.loads(text) if "json" in kind and text else text
