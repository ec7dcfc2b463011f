"""What requests get, from models that say what a test needs."""

import json
import math
import re
import struct

import pytest
from program import EOS, byte_ids, ids, write_bigram_model
from serving import CHAT, FIRST_PIECE, TEXT, user

BOTH_WAYS = pytest.mark.parametrize("stream", [False, True])
ASSISTANT = {"role": "assistant", "refusal": None}


def finish_reasons(response):
    is_streamed = response.body.startswith(b"data: ")
    chunks = response.chunks() if is_streamed else [response.json()]
    return [choice["finish_reason"] for chunk in chunks for choice in chunk["choices"]]


@BOTH_WAYS
def test_a_character_of_two_tokens_stays_whole(saying, stream):
    server = saying([b"\xe6\xad", b"\xaa", '"\\\n\x01', b"\xf0\x9f"])
    assert server.chat(stream=stream).texts() == ['歪"\\\n\x01\ufffd']


@BOTH_WAYS
@pytest.mark.parametrize("stop", ["DEFG", ["zz", "DEFG"]])
def test_a_stop_string_across_tokens_is_not_sent(saying, stream, stop):
    response = saying(["ABC", "DE", "FGH", "IJ"]).chat(stop=stop, stream=stream)
    assert response.texts() == ["ABC"]
    assert finish_reasons(response)[-1] == "stop"


@pytest.mark.parametrize("name", ["max_tokens", "max_completion_tokens"])
def test_a_limit_of_one_token(hello, name):
    response = hello.chat(**{name: 1})
    assert (response.texts(), finish_reasons(response)) == (["Hello"], ["length"])
    assert response.json()["usage"]["completion_tokens"] == 1


def test_a_stream_ends_with_its_reason_and_then_its_usage(hello):
    response = hello.chat(stream=True, stream_options={"include_usage": True})
    assert finish_reasons(response) == [None, None, "stop"]
    first, *others, last = response.chunks()
    assert first["choices"][0]["delta"] == {**ASSISTANT, "content": "Hello"}
    assert [chunk["usage"] for chunk in [first, *others]] == [None] * 3
    assert (last["choices"], last["usage"]["completion_tokens"]) == ([], 3)


def test_a_reply_has_the_members_that_are_always_there(hello):
    message = {**ASSISTANT, "content": "Hello there"}
    choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": "stop"}
    assert hello.chat().json()["choices"] == [choice]
    assert not any("usage" in chunk for chunk in hello.chat(stream=True).chunks())


def test_usage_may_come_with_every_chunk(hello):
    chunks = hello.chat(stream=True, stream_options={"continuous_usage_stats": True}).chunks()
    assert [chunk["usage"]["completion_tokens"] for chunk in chunks] == [1, 2, 3]


def test_other_spellings_of_a_request_are_the_same_request(hello):
    def tokens(content, **fields):
        return hello.chat(content, **fields).json()["usage"]["prompt_tokens"]

    parts = [{"type": "text", "text": "hi"}]
    assert tokens(parts) == tokens("hi", stop=None, tools=[], audio=None, user="u") == tokens("hi")
    assert tokens(parts * 2) == tokens("hi\nhi")
    assert tokens("hi", response_format={"type": "text"}, max_tokens=5.0) == tokens("hi")
    marked = [{**parts[0], "prompt_cache_breakpoint": {"mode": "explicit"}}]
    assert tokens(marked, modalities=["text"], prompt_cache_options={"ttl": "30m"}) == tokens("hi")
    saved = json.dumps({"messages": user("hi")}, indent=1).replace("\n", "\r\n")
    assert hello.ask(CHAT + "?v=1", saved.encode("utf-8-sig")).texts() == ["Hello there"]


def test_a_prompt_over_the_context_is_refused_with_both_counts(hello):
    error = hello.complete([5] * 257).error()
    assert "257 tokens" in error["message"] and "holds 256" in error["message"]
    assert error["code"] == hello.chat("a" * 300).error()["code"] == "context_length_exceeded"
    response = hello.complete([5] * 256)
    assert (response.texts(), finish_reasons(response)) == (["Hello"], ["length"])


def test_a_huge_prompt_is_refused_without_being_encoded(hello):
    for response in [hello.complete("a " * 10**6), hello.chat("a " * 10**6)]:
        assert response.error()["code"] == "context_length_exceeded"
        assert re.search(r"at least \d+ tokens.* holds 256", response.error()["message"])


def test_several_prompts_and_choices(hello):
    response = hello.complete(["a", "bc"], n=2, echo=True)
    assert response.texts() == ["aHello there"] * 2 + ["bcHello there"] * 2
    usage = response.json()["usage"]
    assert (usage["prompt_tokens"], usage["completion_tokens"]) == (3 + 4, 4 * 3)
    assert hello.complete([byte_ids("a"), byte_ids("b")], echo=True, max_tokens=0).texts() == [
        *"ab"
    ]


def test_end_tokens_can_be_ignored_and_tokens_biased(hello):
    assert hello.complete(ignore_eos=True, max_tokens=4).texts() == ["Hello thereHello"]
    assert hello.chat(logit_bias={FIRST_PIECE + 1: -100, EOS: 20}).texts() == ["Hello"]


def test_logprobs_spell_parts_of_characters_as_bytes(saying):
    server = saying([b"\xe6\xad", b"\xaa"])
    entries = server.chat(logprobs=True).json()["choices"][0]["logprobs"]["content"]
    assert [entry["token"] for entry in entries] == ["bytes:\\xe6\\xad", "bytes:\\xaa"]
    assert b"".join(bytes(entry["bytes"]) for entry in entries).decode() == "歪"


@pytest.mark.parametrize(("n_top", "listed"), [(0, [" there"]), (1, ["Hello", " there"])])
def test_a_raw_prompt_s_top_logprobs_hold_the_sampled_token(hello, n_top, listed):
    response = hello.complete(logprobs=n_top, max_tokens=1, logit_bias={FIRST_PIECE + 1: 100})
    scored = response.json()["choices"][0]["logprobs"]
    (top,) = scored["top_logprobs"]
    assert list(top) == listed
    assert [top[" there"]] == scored["token_logprobs"] == [pytest.approx(-50, abs=0.01)]


def test_sampling_fields_change_the_answer(serve, tmp_path, tok512):
    a, b = byte_ids("ab")
    model = write_bigram_model(tmp_path / "model.bin", {}, {a: 21, b: 20})
    server = serve(model, "-z", tok512, "-t", 0, "--max-tokens", 40)

    def said(**fields):
        return server.chat(seed=1, **fields).texts()[0]

    assert said() == "a" * 40
    assert set(said(temperature=1)) == {"a", "b"}
    for narrowed in [{"top_k": 1}, {"top_p": 0}, {"top_p": 0.5}, {"min_p": 0.5}]:
        assert said(temperature=1, **narrowed) == "a" * 40
    assert said(presence_penalty=2, max_tokens=4) == "abaa"
    assert said(frequency_penalty=2, max_tokens=4) == "abab"
    assert said(repetition_penalty=1.1, max_tokens=3) == "aba"
    first = server.chat(logprobs=True, top_logprobs=2).json()["choices"][0]["logprobs"]["content"][
        0
    ]
    odds = [math.exp(top["logprob"]) for top in first["top_logprobs"]]
    assert odds == pytest.approx([math.e / (math.e + 1), 1 / (math.e + 1)], abs=1e-4)


TOOL = {"type": "function", "function": {"name": "f"}}
STRICT_TOOL = {"type": "function", "function": {"name": "f", "strict": True}}


@pytest.mark.parametrize(
    ("path", "fields", "param"),
    [
        (CHAT, {"response_format": {"type": "json_object"}}, "response_format"),
        (CHAT, {"response_format": {"type": "json_schema", "json_schema": {}}}, "response_format"),
        (CHAT, {"grammar": "root ::= 'a'"}, "grammar"),
        (CHAT, {"reasoning_effort": "low"}, "reasoning_effort"),
        (CHAT, {"modalities": ["text", "audio"]}, "modalities[1]"),
        (CHAT, {"tools": [{"type": "custom"}]}, "tools[0].type"),
        (CHAT, {"echo": True}, "echo"),
        (CHAT, {"stream_options": {"other": 1}}, "stream_options.other"),
        (CHAT, {"tools": [TOOL]}, "tools"),
        (CHAT, {"tools": [STRICT_TOOL]}, "tools[0].function.strict"),
        (CHAT, {"tool_choice": "required"}, "tool_choice"),
        (CHAT, {"tool_choice": TOOL}, "tool_choice"),
        (CHAT, {"top_logprobs": 2}, "top_logprobs"),
        (CHAT, {"logprobs": True, "top_logprobs": 21}, "top_logprobs"),
        (CHAT, {"messages": []}, "messages"),
        (CHAT, {"messages": "hi"}, "messages"),
        (CHAT, {"messages": ["hi"]}, "messages[0]"),
        (CHAT, {"messages": [None]}, "messages[0].role"),
        (CHAT, {"messages": user(None)}, "messages[0].content"),
        (CHAT, {"messages": user([{"type": "image_url"}])}, "messages[0].content[0].type"),
        (CHAT, {"messages": [{"role": "king", "content": ""}]}, "messages[0].role"),
        (CHAT, {"messages": [{"role": "tool", "content": ""}]}, "messages[0]"),
        (CHAT, {"messages": [{**user("")[0], "images": ["a"]}]}, "messages[0].images"),
        (CHAT, {"max_tokens": 0}, "max_tokens"),
        (CHAT, {"max_tokens": 1.5}, "max_tokens"),
        (CHAT, {"max_tokens": 2**31}, "max_tokens"),
        (CHAT, {"max_tokens": 1, "max_completion_tokens": 2}, "max_completion_tokens"),
        (CHAT, {"temperature": -1}, "temperature"),
        (CHAT, {"temperature": "0"}, "temperature"),
        (CHAT, {"top_p": 1.1}, "top_p"),
        (CHAT, {"stream": "yes"}, "stream"),
        (CHAT, {"seed": 2**64}, "seed"),
        (CHAT, {"n": 0}, "n"),
        (CHAT, {"n": 129}, "n"),
        (CHAT, {"stop": [""]}, "stop[0]"),
        (CHAT, {"stop": 1}, "stop"),
        (CHAT, {"logit_bias": {"1x": 1}}, "logit_bias.1x"),
        (CHAT, {"logit_bias": {"999": 1}}, "logit_bias.999"),
        (CHAT, {"logit_bias": {"1": 101}}, "logit_bias.1"),
        (CHAT, {"logit_bias": {"1": 1, "01": 1}}, None),
        (CHAT, {"chat_template_kwargs": {"messages": []}}, None),
        (TEXT, {"prompt": None}, "prompt"),
        (TEXT, {"prompt": []}, "prompt"),
        (TEXT, {"prompt": [[]]}, None),
        (TEXT, {"prompt": [1, 999]}, "prompt[1]"),
        (TEXT, {"prompt": ["a"] * 65, "n": 2}, "prompt"),
        (TEXT, {"best_of": 2}, "best_of"),
        (TEXT, {"suffix": "end"}, "suffix"),
    ],
)
def test_a_field_that_cannot_be_honoured_is_refused_by_name(hello, path, fields, param):
    usual = {"messages": user("hi")} if path == CHAT else {"prompt": "hi"}
    error = hello.ask(path, {**usual, **fields}).error()
    assert (error["type"], error["param"]) == ("invalid_request_error", param)
    assert error["message"].startswith(param or "")


def test_another_model_is_not_answered_for(hello):
    assert "'m'" in hello.chat(model="gpt").error(404)["message"]
    assert hello.ask("/v1/models/gpt").error(404)["code"] == "model_not_found"
    assert hello.chat(model="m").json()["model"] == "m"


@BOTH_WAYS
def test_a_damaged_model_gives_an_error_and_no_text(serve, tmp_path, tok512, stream):
    model = write_bigram_model(tmp_path / "model.bin", {}, {})
    model.write_bytes(model.read_bytes()[:-4] + struct.pack("<f", math.nan))
    server = serve(model, "-z", tok512)
    response = server.chat(stream=stream)
    assert "not finite" in server.expect("a request failed")
    error = json.loads(response.body.removeprefix(b"data: "))["error"]
    assert response.status == (200 if stream else 500)
    assert error["type"] == "server_error" and "not finite" in error["message"]


def test_a_reply_that_may_call_one_tool_ends_there(saying, data_folder):
    pieces = ["<tool_call>", '{"name": "f"}', "</tool_call>"]
    template = data_folder / "chat-templates" / "Qwen3.jinja"
    server = saying(pieces, "--chat-template", template, ends=False, context=200_000)
    choices = server.chat(tools=[TOOL], parallel_tool_calls=False, n=2).json()["choices"]
    assert [(len(c["message"]["tool_calls"]), c["finish_reason"]) for c in choices] == [
        (1, "tool_calls")
    ] * 2


def test_a_marker_counts_even_as_a_control_token(serve, trained_model, tmp_path):
    tokenizer = tmp_path / "tokenizer.json"
    tokenizer.write_text(
        (trained_model / tokenizer.name).read_text().replace("<repo_name>", "<think>")
    )
    server = serve(trained_model, "-z", tokenizer, "--context", 256)
    (think,) = ids("-z", tokenizer, "-i", "<think>")
    message = server.chat(logit_bias={think: 100}, max_tokens=2).json()["choices"][0]["message"]
    assert (message["reasoning_content"], message["content"]) == ("<think>", "")


def test_a_model_without_a_template_still_completes(serve, unpack):
    server = serve(unpack("stories260K/stories260K.gguf"))
    assert "chat is off" in server.log
    assert "template" in server.chat().error()["message"]
    assert server.complete("Once upon a time", temperature=0).texts()[0].startswith(", there was")


def test_guesses_change_the_steps_and_not_the_answer(saying, tmp_path):
    pieces = [" a", " b", " c", " d", " e"]
    steps = []
    for flags in ([], ["--no-speculate"], ["--draft", tmp_path / "model" / "model.bin"]):
        server = saying(pieces, *flags, ends=False)
        for stream in (False, True):
            answer = server.complete(max_tokens=103, n=2, stream=stream)
            assert answer.texts() == ["".join((pieces * 21)[:103])] * 2
        steps.append(server.wait_until_idle()["tokens_per_step"])
    assert steps[0] > 2 and steps[1] == 1 and steps[2] > 1.5


def test_metrics_count_what_was_done(saying):
    server = saying(["Hello", " there"])
    server.complete([5] * 100)
    server.complete([5] * 100, max_tokens=1)
    server.complete(n=0)
    expected = {
        "prompt_tokens_total": 200,
        "cached_tokens_total": 99,
        "generated_tokens_total": 4,
        "steps_total": 4,
        "tokens_per_step": 1,
        'sequences_total{ending="end_token"}': 1,
        'sequences_total{ending="token_limit"}': 1,
        'refusals_total{status="400"}': 1,
        'first_token_seconds_bucket{le="+Inf"}': 2,
        "between_tokens_seconds_count": 1,
    }
    assert expected.items() <= server.wait_until_idle().items()
