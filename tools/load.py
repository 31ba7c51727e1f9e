#!/usr/bin/env python3
"""Measures a running infer-server or llama-server: tokens a second, and the time to the first token.

    tools/load.py --port 8080 --clients 1 16 64 --prompt 128 --generate 128

Each client sends its requests to /completion one after another, as streams. Prompts are random token ids, so they
share no prefix unless --shared says so, and the end of text is ignored. Each row follows a round that is not counted.
It needs nothing but Python. Tokens are not parsed one by one, and the last column shows how busy this program was.
"""

import argparse
import json
import random
import selectors
import socket
import statistics
import sys
import time
import urllib.request
from dataclasses import dataclass, field


@dataclass
class Reply:
    start: float
    requests_left: list[bytes]
    first_token: float = 0.0
    received: bytearray = field(default_factory=bytearray)

    def count_tokens(self) -> int:
        """From the stream's last event."""
        head, _, rest = bytes(self.received).partition(b"\r\n\r\n")
        body = b""
        while b"chunked" in head.lower() and rest:
            size, _, rest = rest.partition(b"\r\n")
            body, rest = body + rest[: int(size, 16)], rest[int(size, 16) + 2 :]
        events = [line for line in body.split(b"\n") if line.startswith(b"data: {")]
        last = json.loads(events[-1][len("data: ") :]) if events else {}
        if "tokens_predicted" not in last:
            sys.exit(f"a request failed: {bytes(self.received[-400:])!r}")
        return int(last["tokens_predicted"])


def make_request(options: argparse.Namespace, prompt: list[int]) -> bytes:
    settings = {"prompt": prompt, "n_predict": options.generate, "ignore_eos": True, "stream": True}
    body = json.dumps(settings | json.loads(options.settings))
    head = f"POST /completion HTTP/1.1\r\nHost: {options.host}:{options.port}\r\nConnection: close\r\n"
    return f"{head}Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()


def run_clients(address: tuple[str, int], clients: list[list[bytes]]) -> list[Reply]:
    """Sends each client's requests in turn, and returns all the replies."""
    replies: list[Reply] = []
    selector = selectors.DefaultSelector()

    def send(requests: list[bytes]) -> None:
        replies.append(Reply(time.perf_counter(), requests[1:]))
        connection = socket.create_connection(address)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.sendall(requests[0])
        selector.register(connection, selectors.EVENT_READ, (connection, replies[-1]))

    for requests in clients:
        send(requests)
    while selector.get_map():
        ready = selector.select(600)
        if not ready:
            sys.exit("the server sent nothing for ten minutes")
        for key, _ in ready:
            connection, reply = key.data
            data = connection.recv(1 << 16)
            reply.received += data
            if not reply.first_token and b"data: " in reply.received:
                reply.first_token = time.perf_counter()
            if data and not reply.received.endswith(b"\r\n0\r\n\r\n"):
                continue
            selector.unregister(connection)
            connection.close()
            if reply.requests_left:
                send(reply.requests_left)
    return replies


def measure(options: argparse.Namespace, clients: int, rounds: int, tokens: range) -> dict[str, float]:
    shared = random.choices(tokens, k=options.shared)
    requests = [
        [make_request(options, shared + random.choices(tokens, k=options.prompt)) for _ in range(rounds)]
        for _ in range(clients)
    ]
    start, own_start = time.perf_counter(), time.process_time()
    replies = run_clients((options.host, options.port), requests)
    seconds, own_seconds = time.perf_counter() - start, time.process_time() - own_start
    counts = [reply.count_tokens() for reply in replies]
    if set(counts) != {options.generate}:
        sys.exit(f"replies had {sorted(set(counts))} tokens, not {options.generate}; is the context too short?")
    waits = sorted(1e3 * (reply.first_token - reply.start) for reply in replies)
    return {
        "clients": clients,
        "requests": len(replies),
        "tokens_per_second": sum(counts) / seconds,
        "first_token_median_ms": statistics.median(waits),
        "first_token_p95_ms": waits[len(waits) * 95 // 100],
        "client_busy": own_seconds / seconds,
    }


def wait_for_vocabulary(options: argparse.Namespace) -> int:
    """Returns its size once the model has loaded."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    deadline = time.monotonic() + options.wait
    while True:
        try:
            opener.open(f"http://{options.host}:{options.port}/health").close()
            with opener.open(f"http://{options.host}:{options.port}/v1/models") as models:
                return int(json.load(models)["data"][0]["meta"]["n_vocab"])
        except OSError as error:
            if time.monotonic() > deadline:
                sys.exit(f"the server is not ready: {error}")
            time.sleep(0.1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8080)
    parser.add_argument("--clients", type=int, nargs="+", default=[1, 16, 64])
    parser.add_argument("--rounds", type=int, default=4, help="requests from each client")
    parser.add_argument("--prompt", type=int, default=128, help="tokens of its own in each prompt")
    parser.add_argument("--shared", type=int, default=0, help="tokens before those that all prompts share")
    parser.add_argument("--generate", type=int, default=128, help="tokens in each reply")
    parser.add_argument("--settings", default="{}", help="a JSON object of further members for each request")
    parser.add_argument("--wait", type=float, default=300, help="seconds to wait for the model to load")
    parser.add_argument("--json", action="store_true", help="print a JSON object for each row")
    options = parser.parse_args()
    size = wait_for_vocabulary(options)
    tokens = range(size // 10, size * 9 // 10)  # control tokens lie at either end
    if not options.json:
        print("| Clients | Requests | Tokens/s | First token, median (ms) | 95th percentile | Client busy |")
        print("|---:|---:|---:|---:|---:|---:|")
    for clients in options.clients:
        measure(options, clients, 1, tokens)
        row = measure(options, clients, options.rounds, tokens)
        line = "| {} | {} | {:,.0f} | {:,.1f} | {:,.1f} | {:.0%} |".format(*row.values())
        print(json.dumps(row) if options.json else line, flush=True)


if __name__ == "__main__":
    main()
