#!/usr/bin/env python3
"""OpenAI's own Python client against infer-server with real models: SmolLM2-135M-Instruct and all-MiniLM-L6-v2, which
come through -hf."""

import math
import os
import sys
from pathlib import Path
from typing import Literal

import openai
from prometheus_client.parser import text_string_to_metric_families
from pydantic import BaseModel, ConfigDict, Field
from support.report import passes
from support.serving import Server, wait_until

MODEL = "-hf", "HuggingFaceTB/SmolLM2-135M-Instruct"
TEMPLATES = Path(os.environ["INFER_TEST_DATA"]) / "templates/llama.cpp"
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
GREEDY = {"model": "any", "messages": QUESTION, "temperature": 0, "max_tokens": 16}


class Weather(BaseModel):
    """Gives the weather in a city."""

    model_config = ConfigDict(extra="forbid")
    city: str = Field(max_length=12)
    unit: Literal["celsius", "fahrenheit"]
    days: int = Field(ge=1, le=5)


def connect(server, key="sesame"):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key=key, max_retries=0)


def raises(kind, call):
    try:
        call()
    except kind as error:
        return error
    raise AssertionError(f"no {kind.__name__}")


def chat_streams_what_it_answers(client, _):
    client.chat.completions.create(**GREEDY)  # so that both replies are computed in the same batches
    whole = client.chat.completions.create(**GREEDY)
    assert "Paris" in whole.choices[0].message.content, whole
    *chunks, last = client.chat.completions.create(**GREEDY, stream=True, stream_options={"include_usage": True})
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == whole.choices[0].message.content
    assert chunks[-1].choices[0].finish_reason == whole.choices[0].finish_reason
    assert (
        last.usage.total_tokens == whole.usage.total_tokens == whole.usage.prompt_tokens + last.usage.completion_tokens
    )
    assert last.usage.prompt_tokens_details.cached_tokens == whole.usage.prompt_tokens - 1


def stops_seeds_and_choices(client, _):
    stopped = client.chat.completions.create(**GREEDY, stop=[" France"]).choices[0]
    assert (stopped.message.content, stopped.finish_reason) == ("The capital of", "stop"), stopped

    def texts(seed):
        story = [{"role": "user", "content": "Tell me a story."}]
        settings = {"temperature": 1.5, "max_completion_tokens": 8, "n": 2, "extra_body": {"cache_prompt": False}}
        answer = client.chat.completions.create(model="any", messages=story, seed=seed, **settings)
        assert [choice.finish_reason for choice in answer.choices] == ["length"] * 2
        return [choice.message.content for choice in answer.choices]

    first = texts(0)
    assert first == texts(0) != texts(7) and first[0] != first[1]


def log_probabilities(client, _):
    choice = client.chat.completions.create(**GREEDY, logprobs=True, top_logprobs=3).choices[0]
    assert b"".join(bytes(token.bytes) for token in choice.logprobs.content).decode() == choice.message.content
    for token in choice.logprobs.content:
        assert len(token.top_logprobs) == 3 and token.top_logprobs[0].logprob == token.logprob
        assert 0.05 < sum(math.exp(other.logprob) for other in token.top_logprobs) <= 1.0001
    with client.chat.completions.stream(**GREEDY, logprobs=True) as stream:
        streamed = stream.until_done().current_completion_snapshot
    assert [t.token for t in streamed.choices[0].logprobs.content] == [t.token for t in choice.logprobs.content]


def structured_output(client, _):
    asked = GREEDY | {
        "messages": [{"role": "user", "content": "Paris, in celsius, 2 days. In JSON:"}],
        "max_tokens": 99,
    }
    assert isinstance(
        client.chat.completions.parse(**asked, response_format=Weather).choices[0].message.parsed, Weather
    )
    raises(
        openai.LengthFinishReasonError,
        lambda: client.chat.completions.parse(**asked | {"max_tokens": 3}, response_format=Weather),
    )
    anything = client.chat.completions.create(**asked | {"max_tokens": 4}, response_format={"type": "json_object"})
    assert anything.choices[0].message.content.lstrip().startswith("{")


def plain_completions(client, _):
    settings = {
        "model": "any",
        "prompt": ["One, two, three,", "The capital of France is"],
        "temperature": 0,
        "max_tokens": 4,
    }
    choices = client.completions.create(**settings, logprobs=2).choices
    assert choices[0].text.startswith(" four") and "".join(choices[1].logprobs.tokens) == choices[1].text, choices
    streamed = ["", ""]
    for chunk in client.completions.create(**settings, stream=True):
        streamed[chunk.choices[0].index] += chunk.choices[0].text
    assert streamed == [choice.text for choice in choices]


def models_and_errors(client, server):
    (model,) = client.models.list()
    assert client.models.retrieve(model.id).id == "smol"
    raises(openai.NotFoundError, lambda: client.models.retrieve("other"))
    raises(openai.AuthenticationError, connect(server, "barley").models.list)
    long = [{"role": "user", "content": "word " * 9000}]
    error = raises(
        openai.BadRequestError, lambda: client.chat.completions.create(model="any", messages=long, stream=True)
    )
    assert error.code == "context_length_exceeded"
    dead_end = {"extra_body": {"grammar": 'root ::= "a" <|im_start|>'}, "logit_bias": {"1": -100}}
    stream = client.chat.completions.create(**GREEDY, **dead_end, stream=True)
    assert "no token" in raises(openai.APIError, lambda: list(stream)).message


def closing_a_stream_cancels_it(client, server):
    def metrics():
        families = text_string_to_metric_families(server.ok("/metrics", None, {"X-Api-Key": "sesame"}))
        return {sample.name: sample.value for family in families for sample in family.samples}

    with client.chat.completions.create(
        model="any", messages=QUESTION, stream=True, extra_body={"ignore_eos": True}
    ) as stream:
        next(stream)
    wait_until(lambda: metrics()["infer_replies_cancelled_total"] == 1 and not metrics()["infer_replies_running"])


def tools(template):
    """The model was not trained for tools, so each call is forced."""
    offered = [{"type": "function", "function": {"name": "get_time"}}, openai.pydantic_function_tool(Weather)]
    messages = [{"role": "user", "content": "What is the weather in Paris?"}]
    asked = {"model": "any", "temperature": 0, "max_tokens": 150, "tools": offered}
    named = {"type": "function", "function": {"name": "Weather"}}
    with Server(*MODEL, "--chat-template-file", TEMPLATES / template) as server:
        chat = connect(server).chat.completions
        choice = chat.create(**asked, messages=messages, tool_choice=named).choices[0]
        assert choice.finish_reason == "tool_calls" and choice.message.content is None, choice
        (call,) = choice.message.tool_calls
        Weather.model_validate_json(call.function.arguments)
        with chat.stream(**asked, messages=messages, tool_choice=named) as stream:
            (streamed,) = stream.get_final_completion().choices[0].message.tool_calls
        assert isinstance(streamed.function.parsed_arguments, Weather) and streamed.id == call.id
        any_call = chat.create(**asked, messages=messages, tool_choice="required", parallel_tool_calls=False)
        assert [c.function.name for c in any_call.choices[0].message.tool_calls] in (["get_time"], ["Weather"])
        messages += [choice.message, {"role": "tool", "tool_call_id": call.id, "content": "Sunny, 21 degrees."}]
        for mode in "auto", "none":
            assert (
                chat.create(**asked | {"max_tokens": 4}, messages=messages, tool_choice=mode).choices[0].message.content
            )


def reasoning_is_set_apart():
    """This template opens the reasoning itself."""
    with Server(*MODEL, "--chat-template-file", TEMPLATES / "Qwen3.5-4B.jinja") as server:
        chat, asked = connect(server).chat.completions, GREEDY | {"max_tokens": 5, "extra_body": {"ignore_eos": True}}
        message = chat.create(**asked, reasoning_effort="high").choices[0].message
        deltas = [chunk.choices[0].delta for chunk in chat.create(**asked, reasoning_effort="high", stream=True)]
        assert "".join(getattr(delta, "reasoning_content", "") for delta in deltas) == message.reasoning_content
        assert message.reasoning_content and not message.content, message
        message = chat.create(**asked, reasoning_effort="none").choices[0].message
        assert message.content and not hasattr(message, "reasoning_content"), message


def embeddings():
    texts = ["A cat sleeps on the sofa.", "The kitten naps on a couch.", "Interest rates rose again."]
    with Server("-hf", "sentence-transformers/all-MiniLM-L6-v2:F16") as server:
        create = connect(server).embeddings.create
        cat, kitten, rates = (item.embedding for item in create(model="any", input=texts).data)  # as base64
        assert len(cat) == 384 and math.dist(cat, kitten) < 1 < math.dist(cat, rates)
        assert math.dist(cat, create(model="any", input=texts[0], encoding_format="float").data[0].embedding) < 1e-2
        assert abs(math.hypot(*create(model="any", input="a", dimensions=10).data[0].embedding) - 1) < 1e-5


def main():
    shared = chat_streams_what_it_answers, stops_seeds_and_choices, log_probabilities, structured_output
    shared += plain_completions, models_and_errors, closing_a_stream_cancels_it
    with Server(*MODEL, "--alias", "smol", "--api-key", "sesame") as server:
        results = [passes(f"openai_{check.__name__}", check, connect(server), server) for check in shared]
    results += [passes("openai_tools_in_json", tools, "Qwen-Qwen2.5-7B-Instruct.jinja")]
    results += [passes("openai_tools_in_xml", tools, "Qwen3-Coder.jinja")]
    results += [passes(f"openai_{check.__name__}", check) for check in (reasoning_is_set_apart, embeddings)]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
