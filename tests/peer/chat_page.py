#!/usr/bin/env python3
"""The server's chat page in the system's Chromium, headless, at a desktop's width and a phone's.

tests/peer/chat_page.py [FOLDER_FOR_SCREENSHOTS]
"""

import json
import re
import shutil
import sys
from pathlib import Path

from playwright.sync_api import expect, sync_playwright
from support.report import passes
from support.serving import Server, wait_until

MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>' + "wide" * 60
DESKTOP = {"viewport": {"width": 1200, "height": 760}}
PHONE = {"viewport": {"width": 360, "height": 700}, "is_mobile": True, "has_touch": True, "color_scheme": "dark"}


def photograph(page, name):
    if len(sys.argv) > 1:
        page.screenshot(path=Path(sys.argv[1]) / f"{name}-{page.viewport_size['width']}.png")


def say(page, text):
    page.get_by_label("Message").fill(text)
    page.get_by_role("button", name="Send").click()


def add_to_next_request(page, **members):
    page.route(
        "**/completions", lambda route: route.continue_(post_data=route.request.post_data_json | members), times=1
    )


def converse(server, browser, device):
    page = browser.new_context(**device).new_page()
    problems, requests, reply = [], [], page.locator(".assistant").last
    page.on("pageerror", lambda error: problems.append(error))
    page.on("request", lambda request: requests.append(request))
    page.goto(server.url)

    say(page, "What is the capital of France?")
    expect(page.get_by_role("alert")).to_contain_text("API key")
    expect(page.get_by_label("Message")).to_have_value("What is the capital of France?")
    page.get_by_role("button", name="Settings").click()
    for label, value in ("API key", "sesame"), ("Temperature", "0"), ("System prompt", "Be brief."):
        page.get_by_label(label).fill(value)
    photograph(page, "settings")
    page.get_by_role("button", name="Done").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("SmolLM2")
    page.get_by_role("button", name="Send").click()
    expect(reply).to_contain_text("Paris")
    expect(page.get_by_role("alert")).to_have_count(0)
    expect(reply.locator(".speed")).to_contain_text(re.compile(r"\d+ tokens at [\d.]+/s"))

    add_to_next_request(page, grammar=f"root ::= {json.dumps(MARKUP)}")
    say(page, "<i>Write some HTML.</i>")
    expect(reply.locator(".speed")).to_contain_text("first in")
    expect(reply.locator("> .text")).to_have_text(MARKUP)
    assert not page.locator("#log img, #log b, #log i").count()
    sent = requests[-1].post_data_json
    assert sent["temperature"] == 0 and [m["role"] for m in sent["messages"]] == ["system", "user", "assistant", "user"]
    assert page.evaluate("[document.body, scroller].every((box) => box.scrollWidth <= innerWidth)")

    def cancelled():
        return re.search(
            r"^infer_replies_cancelled_total .*", server.ok("/metrics", None, {"X-Api-Key": "sesame"}), re.M
        )[0]

    before = cancelled()
    add_to_next_request(page, ignore_eos=True)
    say(page, "Tell me a long story.")
    expect(reply.locator("> .text")).to_contain_text(re.compile(r"(\S+\s+){15}"))  # while it is being written
    photograph(page, "chat")
    page.get_by_role("button", name="Stop").click()
    expect(reply).to_contain_text("stopped")
    wait_until(lambda: cancelled() != before)

    page.get_by_role("button", name="New chat").click()
    expect(page.locator("#log > *")).to_have_count(0)
    page.reload()
    expect(page.get_by_label("Temperature")).to_have_value("0")
    assert not problems and all(request.url.startswith(server.url) for request in requests), problems


def main():
    expect.set_options(timeout=120_000)
    with (
        Server("-hf", "HuggingFaceTB/SmolLM2-135M-Instruct", "--api-key", "sesame") as server,
        sync_playwright() as tool,
    ):
        browser = tool.chromium.launch(executable_path=shutil.which("chromium"))
        devices = ("desktop", DESKTOP), ("phone", PHONE)
        results = [passes(f"chat_page_on_a_{name}", converse, server, browser, device) for name, device in devices]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
