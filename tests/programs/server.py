#!/usr/bin/env python3
"""infer-server's endpoints, limits and guards, and 2,000 mixed requests, on tiny models. CI runs it under the
sanitizers."""

import json
import os
import random
import re
import socket
import struct
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "peer"))
from support.report import passes
from support.serving import INFER, ROOT, SERVER, Server, read_answer, wait_until

MODEL = Path(os.environ["INFER_TEST_DATA"]) / "models/stories260K.gguf"
TEMPLATE = "{% if tools %}{# <tool_call> #}{% endif %}{% for m in messages %}{{ m.content }}{% endfor %}"
CHAT = "/v1/chat/completions"
ENDLESS = {"prompt": "Once", "ignore_eos": True}
SCHEMA = {"type": "object", "properties": {"n": {"enum": [1, 2]}}, "required": ["n"], "additionalProperties": False}
TOOLS = [{"type": "function", "function": {"name": "pick", "parameters": SCHEMA}}]
scratch = tempfile.TemporaryDirectory()
template_path = Path(scratch.name) / "story.jinja"
template_path.write_text(TEMPLATE)


def stories(*arguments, **keywords):
    return Server("-m", MODEL, "-c", 4096, "--chat-template-file", template_path, *arguments, **keywords)


def chat(text, **settings):
    return {"messages": [{"role": "user", "content": text}], "temperature": 0, "max_tokens": 8} | settings


def refuses(answer, status, words=""):
    assert answer[0] == status and words in answer[1]["error"]["message"], answer
    assert set(answer[1]["error"]) == {"message", "type", "param", "code"}, answer


def run_alone(prompt, tokens):
    command = [INFER, "run", "-m", MODEL, "--device", "cpu", "-t", "1", "--temp", "0", "-p", prompt, "-n", str(tokens)]
    return subprocess.run(command, capture_output=True, check=True, text=True).stdout.removesuffix("\n")


# ---- Endpoints ----


def completion_is_that_of_infer_run(server):
    request = {"prompt": "Once upon", "n_predict": 12, "temperature": 0, "return_tokens": True, "n_probs": 2}
    whole, events = server.ok("/completion", request), server.ok("/completion", request | {"stream": True})
    assert whole["content"] == run_alone("Once upon", 12) == "".join(event["content"] for event in events)
    assert whole["tokens"] == [token for event in events for token in event["tokens"]]
    assert whole["tokens"] == [chance["top_logprobs"][0]["id"] for chance in whole["completion_probabilities"]]
    assert (events[-1]["stop_type"], events[-1]["tokens_predicted"], events[-1]["tokens_cached"]) == ("limit", 12, 2)
    stopped = server.ok("/completion", request | {"stop": ["e, th"], "cache_prompt": False})
    assert (stopped["content"], stopped["stop_type"], stopped["tokens_cached"]) == (" a tim", "word", 0), stopped
    assert server.ok("/completion", request | {"grammar": 'root ::= " yes"'})["content"] == " yes"
    assert server.ok("/completion", request | {"logit_bias": [[407, 99]], "n_predict": 2})["content"] == " upon upon"
    assert server.ok("/completion", b'\xef\xbb\xbf{"prompt": [1, "Once"], "n_predict": 1}\r\n')["tokens_evaluated"] == 2


def tokens_round_trip(server):
    tokens = server.ok("/tokenize", {"content": "Once é模"})["tokens"]
    assert server.ok("/detokenize", {"tokens": tokens})["content"].lstrip() == "Once é模"
    assert server.ok("/detokenize", {"tokens": tokens[:-1]})["content"].endswith("\ufffd")
    pieces = server.ok("/tokenize", {"content": "Once 模", "with_pieces": True, "add_special": True})["tokens"]
    assert [piece["piece"] for piece in pieces[:2]] == ["<s>", " Once"] and pieces[-1]["piece"] == [0xA1], pieces
    assert len(server.ok("/tokenize", {"content": "</s>", "parse_special": False})["tokens"]) > 2


def infill_orders_its_parts():
    keys = ("pre", 300), ("suf", 301), ("mid", 302)
    markers = ",".join(f"tokenizer.ggml.fim_{name}_token_id=int:{token}" for name, token in keys)
    with stories("--override-kv", markers, "-n", 5, "--temp", 0) as server:
        expected = server.ok("/completion", {"prompt": [1, 300, "Once upon", 301, "time", 302]})
        answer = server.ok("/infill", {"input_prefix": "Once", "prompt": " upon", "input_suffix": "time"})
        assert answer["tokens_cached"] == expected["tokens_evaluated"] - 1 and answer["content"] == expected["content"]
        answer = server.ok("/v1/completions", {"prompt": "Once upon", "suffix": "time", "max_tokens": 100})
        assert answer["choices"][0]["text"] == expected["content"]


def the_server_describes_itself(server):
    assert server.ok("/health") == {"status": "ok"} and server.ok("/health", method="HEAD") == ""
    assert server.ok("/v1/models")["data"] == [server.ok("/v1/models/stories260K.gguf")]
    props = server.ok("/props")
    assert props["chat_template"] == TEMPLATE and props["default_generation_settings"]["params"]["top_p"] == 0.95
    before = server.metric("generated_tokens_total")
    server.ok("/completion", ENDLESS | {"n_predict": 7})
    assert server.metric("generated_tokens_total") == before + 7


def embeddings_and_ranks_are_those_of_infer_embed():
    texts = [f"text {'a b ' * (i % 5)}{i}" for i in range(70)]

    def embed(model, *arguments):
        command = [INFER, "embed", "--device", "cpu", "-m", model, "-f", "-", *arguments]
        return subprocess.run(command, input="\n".join(texts), capture_output=True, check=True, text=True).stdout

    model = ROOT / "tests/fixtures/bert-mean.gguf"
    with Server("-m", model) as server:
        answer = server.ok("/v1/embeddings", {"input": texts})
        for found, line in zip(answer["data"], embed(model).splitlines(), strict=True):
            assert max(abs(a - b) for a, b in zip(found["embedding"], json.loads(line), strict=True)) < 1e-3
        assert answer["usage"]["prompt_tokens"] == server.metric("prompt_tokens_total") > 140
        refuses(server.ask("/v1/embeddings", {"input": "a " * 9999}), 400, "tokens")
        assert server.ok("/v1/embeddings", {"input": "a " * 9999, "truncate": True})["data"]
        for body in {}, {"input": []}, {"input": [None]}, {"input": "a", "dimensions": 33}, {"input": ["a"] * 2049}:
            refuses(server.ask("/v1/embeddings", body), 400)
        refuses(server.ask(CHAT, chat("a")), 501)
        refuses(server.ask("/v1/rerank", {"query": "a", "documents": ["b"]}), 501)

    model = ROOT / "tests/fixtures/bert-rank.gguf"
    with Server("-m", model) as server:
        lines = (line.split("\t") for line in embed(model, "-q", "a b").splitlines())
        expected = {text: float(score) for score, text in lines}
        results = server.ok("/v1/rerank", {"query": "a b", "documents": texts, "top_n": 69})["results"]
        scores = [result["relevance_score"] for result in results]
        assert len(scores) == 69 and scores == sorted(scores, reverse=True)
        assert all(abs(result["relevance_score"] - expected[texts[result["index"]]]) < 1e-3 for result in results)


# ---- Errors and limits ----

BAD_BODIES = [
    (b"", "empty"),
    (b"{", "line 1"),
    (b"[]", "object"),
    (b'{"a": "\xff"}', "JSON"),
    (b'{"a": "\\u0000"}', "NUL"),
    (b'{"a": ' + b"[" * 64 + b"]" * 64 + b"}", "64 deep"),
    (b"[" * 100_000, "64 deep"),
    ({}, "'messages' is missing"),
    ({"messages": "hi"}, "array"),
    ({"messages": []}, "no message"),
    ({"messages": [{"role": "king", "content": "a"}]}, "role"),
    ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "text alone"),
    (chat("a " * 5000), "4096"),
    (chat("a", temperature="hot"), "temperature"),
    (chat("a", temperature=1e300), "temperature"),
    (chat("a", max_tokens=0), "at least 1"),
    (chat("a", n=129), "128"),
    (chat("a", stop=["a"] * 65), "64"),
    (chat("a", stop=[1]), "stop"),
    (chat("a", logit_bias={"512": 1}), "vocabulary"),
    (chat("a", logit_bias=[[]]), "logit_bias"),
    (chat("a", samplers=["best"]), "best"),
    (chat("a", top_logprobs=2), "logprobs"),
    (chat("a", grammar="root ::= ("), "line 1"),
    (chat("a", response_format={"type": "yaml"}), "response_format"),
    (chat("a", response_format={"type": "json_schema", "json_schema": {"schema": {"contains": {}}}}), "contains"),
    (chat("a", tools=[1]), "tool 1"),
    (chat("a", tool_choice="required"), "no tools"),
    (chat("a", tools=TOOLS, tool_choice={"function": {"name": "other"}}), "other"),
    (chat("a", tools=TOOLS, tool_choice=3), "tool_choice"),
]


def bad_requests_are_named(server):
    for body, words in BAD_BODIES:
        refuses(server.ask(CHAT, body), 400, words)
    assert server.ask(CHAT, chat("a " * 5000))[1]["error"]["code"] == "context_length_exceeded"
    refuses(server.ask("/v2"), 404)
    refuses(server.ask("/v1/models/%ff"), 404)
    refuses(server.ask(CHAT), 405)
    refuses(server.ask("/v1/embeddings", {"input": "a"}), 501)
    refuses(server.ask("/infill", {"input_prefix": "a", "input_suffix": ""}), 400, "fill in")
    refuses(server.ask("/detokenize", {"tokens": [512]}), 400, "vocabulary")
    refuses(server.ask("/completion", {"prompt": []}), 400, "empty")


def large_bodies_are_refused(server):
    refuses(server.ask(CHAT, b"", {"Content-Length": str(1 << 40)}), 413)  # before any of it is sent
    refuses(server.ask(CHAT, iter([b" " * (1 << 20)] * 9)), 413)


def an_error_in_mid_stream_is_an_event(server):
    request = {"prompt": "Once", "grammar": 'root ::= "a" <[1]>', "logit_bias": [[1, False]]}
    events = server.ok("/v1/completions", request | {"stream": True})
    assert events[0]["choices"][0]["text"] == "a" and events[-1]["error"]["type"] == "server_error", events
    refuses(server.ask("/v1/completions", request), 500, "no token")


def closing_cancels_and_a_full_queue_refuses():
    with stories("-c", 1 << 20, "-np", 2, "--max-queue", 2) as server:
        connections = [server.send("/completion", ENDLESS | {"stream": i % 2 == 0}) for i in range(4)]
        wait_until(lambda: (server.metric("replies_running"), server.metric("replies_waiting")) == (2, 2))
        refuses(server.ask("/completion", ENDLESS), 503, "queue")
        for connection in connections:
            connection.close()
        wait_until(lambda: server.metric("replies_cancelled_total") == 4 and server.metric("replies_running") == 0)
        assert server.metric("replies_total") == 0
        wait_until(lambda: server.ask(CHAT, chat("Once", n=4))[0] == 200)
        unfinished = [server.send("/completion", ENDLESS | {"stream": streams}) for streams in (True, False)]
        wait_until(lambda: server.metric("replies_running") == 2)
        with ThreadPoolExecutor() as pool:
            answers = pool.map(read_answer, unfinished)
            server.process.terminate()
            (_, events), whole = answers
        assert "stopping" in events[-1]["error"]["message"]
        refuses(whole, 503, "stopping")
        server.process.wait(60)


def only_idle_connections_time_out():
    with stories("-c", 1 << 20, "-np", 1, "--timeout", 1) as server:
        busy = server.send("/completion", ENDLESS)
        wait_until(lambda: server.metric("replies_running"))
        queued = [server.send(CHAT, chat("Once", stream=streams)) for streams in (True, False)]
        with socket.create_connection(("127.0.0.1", server.port), timeout=30) as idle:
            idle.sendall(b"POST /completion HTTP/1.1\r\nContent-Length: 9\r\n\r\n{")
            assert idle.recv(1) == b""
        time.sleep(1.5)
        busy.close()
        assert read_answer(queued[0])[1][-1] == "[DONE]" and read_answer(queued[1])[1]["choices"]


def a_small_cache_queues_or_refuses():
    with stories("--cache-size", 1) as server:
        refuses(server.ask("/completion", {"prompt": [300] * 4000}), 400, "cache")
        requests = [ENDLESS | {"prompt": [1, *[300 + i] * 250], "n_predict": 140} for i in range(6)]
        with ThreadPoolExecutor(6) as pool:
            assert [a["tokens_predicted"] for a in pool.map(lambda r: server.ok("/completion", r), requests)] == [
                140
            ] * 6
        assert server.metric("cache_bytes") <= 1 << 20


# ---- Guards ----


def other_origins_and_names_are_refused(server):
    for origin in "https://example.test", "null", f"http://localhost:{server.port}", "http://127.0.0.1:1":
        refuses(server.ask(CHAT, chat("a"), {"Origin": origin}), 403, "--allow-origin")
    refuses(server.ask(CHAT, None, {"Origin": "https://example.test"}, "OPTIONS"), 403)
    for name in "example.test", "127.0.0.1.example.test", "localhost.example.test":
        refuses(server.ask("/props", None, {"Host": f"{name}:80", "Origin": f"http://{name}:80"}), 403, "--allow-host")
    for name in "localhost", "127.0.0.1", "[::1]":
        server.ok("/props", None, {"Host": f"{name}:80", "Origin": f"http://{name}:80"})
    assert "at http://127.0.0.1:" in server.log()


def keys_and_allowances_let_clients_in():
    allowances = "--allow-origin", "https://app.test", "--allow-host", "box.test"
    with stories("--api-key", "sesame,barley", *allowances, environment={"INFER_API_KEY": "wheat"}) as server:
        for key in "", "sesam", "sesamesesame", "Sesame", "sesame,barley":
            refuses(server.ask("/props", None, {"Authorization": f"Bearer {key}"}), 401)
        for path in "/props", "/metrics", "/v1/models":
            refuses(server.ask(path), 401)
        refuses(server.ask(CHAT, chat("a")), 401)
        for headers in {"Authorization": "Bearer sesame"}, {"X-Api-Key": "barley"}, {"Authorization": "bearer wheat"}:
            server.ok("/props", None, headers | {"Host": "box.test"})
        assert server.ok("/health") and "<title>" in server.ok("/")
        asking = {"Origin": "https://app.test", "Access-Control-Request-Headers": "authorization"}
        answer = server.send(CHAT, None, asking, "OPTIONS").getresponse()
        assert (answer.status, answer.getheader("Access-Control-Allow-Origin")) == (204, "https://app.test")
        assert answer.getheader("Access-Control-Allow-Headers") == "authorization"
        assert not re.search(
            "sesam|barley|wheat", server.log() + Path(f"/proc/{server.process.pid}/cmdline").read_text()
        )
    for arguments in ["--api-key=sesame"], ["--api-key", ""]:
        failure = subprocess.run([SERVER, "-m", MODEL, "--port", "0", *arguments], capture_output=True, timeout=60)
        assert failure.returncode == 1 and b"sesame" not in failure.stderr


# ---- Many at once ----


def sure_continuations(server):
    """Prompts, and what each is continued with alone, up to the first choice that rounding could turn."""
    opening = "Once upon a time, there was a little girl named Lily. She loved to play outside in the park. " * 3
    cases = []
    for start in "", opening:
        for words in "One day,", "Tom had a", "The dog", "She saw a big", "They were", "Mom said", "It was a":
            request = {"prompt": start + words, "temperature": 0, "n_predict": 10, "n_probs": 2, "cache_prompt": False}
            chances = [c["top_logprobs"] for c in server.ok("/completion", request)["completion_probabilities"]]
            count = [best["logprob"] - second["logprob"] > 0.05 for best, second in chances] + [False]
            if count.index(False):
                cases.append((start + words, count.index(False), run_alone(start + words, count.index(False))))
    assert len(cases) > 10
    return cases


def hang_up(server, chance):
    body = json.dumps(ENDLESS | {"stream": chance.random() < 0.5}).encode()
    request = b"POST /completion HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)
    with socket.create_connection(("127.0.0.1", server.port), timeout=120) as connection:
        connection.sendall(request[: chance.choice([None, None, chance.randrange(len(request))])])
        time.sleep(chance.random() * 0.05)
        if chance.random() < 0.5:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def send_one(server, cases, seed):
    chance = random.Random(seed)
    prompt, tokens, expected = chance.choice(cases)
    kind, request = chance.randrange(20), chat(prompt, max_tokens=tokens)
    message = expected.removeprefix(" ")  # SentencePiece's own space begins no message
    if kind < 3:
        hang_up(server, chance)
    elif kind < 5:
        body, words = chance.choice(BAD_BODIES)
        refuses(server.ask(CHAT, body), 400, words)
    elif kind < 7:
        body = json.dumps(request).encode()
        refuses(server.ask(CHAT, body[: chance.randrange(len(body))]), 400)
    elif kind < 10:
        events = server.ok(CHAT, request | {"stream": True})
        assert "".join(event["choices"][0]["delta"].get("content", "") for event in events[:-1]) == message
    elif kind < 13:
        choices = server.ok(CHAT, request | {"n": 1 + kind % 2, "logprobs": kind == 12})["choices"]
        assert {choice["message"]["content"] for choice in choices} == {message}, choices
    elif kind < 16:
        assert (
            server.ok("/completion", {"prompt": prompt, "temperature": 0, "n_predict": tokens})["content"] == expected
        )
    elif kind < 18:
        answer = server.ok("/completion", {"prompt": prompt, "grammar": 'root ::= [a-f]{4} "!"', "seed": seed})
        assert re.fullmatch("[a-f]{4}!", answer["content"]), answer
    elif kind < 19:
        assert server.ok("/tokenize", {"content": "Once upon"})["tokens"] == [403, 407]
    else:
        no_blanks = {str(token): -100 for token in (410, 12, 13, 16, 35)}
        settings = {"tools": TOOLS, "tool_choice": TOOLS[0], "max_tokens": 400, "logit_bias": no_blanks}
        (call,) = server.ok(CHAT, request | settings)["choices"][0]["message"]["tool_calls"]
        assert json.loads(call["function"]["arguments"]) in ({"n": 1}, {"n": 2})


def two_thousand_mixed_requests():
    # A short quarantine, or the sanitizer's own store of freed blocks would be all that is measured.
    environment = {"ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":quarantine_size_mb=16"}
    with stories("-np", 8, environment=environment) as server, ThreadPoolExecutor(16) as pool:
        cases, sizes = sure_continuations(server), []
        for first in range(0, 2000, 500):
            list(pool.map(lambda seed: send_one(server, cases, seed), range(first, first + 500)))
            wait_until(lambda: server.metric("replies_running") == 0)
            status = Path(f"/proc/{server.process.pid}/status").read_text()
            sizes.append(int(re.search(r"VmRSS:\s*(\d+)", status)[1]) // 1024)
        print(f"    resident MiB after each 500: {sizes}; {server.metric('replies_cancelled_total'):.0f} cancelled")
        assert sizes[3] <= sizes[1] * 1.1 + 4
        wait_until(lambda: len(os.listdir(f"/proc/{server.process.pid}/fd")) < 16)


def main():
    def chosen(*checks):
        return [check for check in checks if os.environ.get("TEST_FILTER", "") in check.__name__]

    shared = chosen(
        completion_is_that_of_infer_run,
        tokens_round_trip,
        the_server_describes_itself,
        bad_requests_are_named,
        large_bodies_are_refused,
        an_error_in_mid_stream_is_an_event,
        other_origins_and_names_are_refused,
    )
    own = chosen(
        infill_orders_its_parts,
        embeddings_and_ranks_are_those_of_infer_embed,
        closing_cancels_and_a_full_queue_refuses,
        only_idle_connections_time_out,
        a_small_cache_queues_or_refuses,
        keys_and_allowances_let_clients_in,
        two_thousand_mixed_requests,
    )
    with stories() as server:
        results = [passes(f"server_{check.__name__}", check, server) for check in shared]
    results += [passes(f"server_{check.__name__}", check) for check in own]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
