"""The official client, against a trained model and against models that call tools and reason."""

import json
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from program import ids, run
from serving import Server, user

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the client on /v1/completions

QUESTION = user("What is the capital of France?")
STORY = "The lighthouse keeper climbed the stairs and lit the lamp, as on every other night. " * 6


def client_of(server):
    direct = openai.DefaultHttpxClient(trust_env=False)
    return openai.OpenAI(
        base_url=f"{server.url}/v1", api_key="none", max_retries=0, http_client=direct
    )


@pytest.fixture(scope="module")
def server(trained_model):
    with Server(trained_model, "--context", 1024, "--slots", 8) as server:
        yield server


@pytest.fixture
def client(server):
    with client_of(server) as client:
        yield client


def chat(client, messages=QUESTION, **fields):
    return client.chat.completions.create(model="m", messages=messages, **fields)


def said(*arguments, **fields):
    return chat(*arguments, **fields).choices[0].message.content


def test_the_model_is_listed(client):
    assert [model.id for model in client.models.list()] == ["m"]
    assert client.models.retrieve("m").max_model_len == 1024


def test_a_chat_says_what_the_command_line_does(client, trained_model):
    reply = chat(client, temperature=0)
    type(reply).model_validate(reply.to_dict())
    text = reply.choices[0].message.content
    assert "Paris" in text and reply.choices[0].finish_reason == "stop"
    assert (
        run(trained_model, "-m", "chat", "-t", 0, "-i", QUESTION[0]["content"]).out == text + "\n"
    )

    options = {"include_usage": True}
    *chunks, last = chat(client, temperature=0, stream=True, stream_options=options)
    for chunk in [*chunks, last]:
        type(chunk).model_validate(chunk.to_dict())
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == text
    assert last.usage == reply.usage


def test_a_completion_says_what_the_command_line_does(client, trained_model):
    expected = run(trained_model, "-i", "Once upon", "-s", 7, "--max-tokens", 16).out
    for prompt in ["Once upon", ids(trained_model, "-i", "Once upon")]:
        reply = client.completions.create(model="m", prompt=prompt, seed=7)
        type(reply).model_validate(reply.to_dict())
        assert f"Once upon{reply.choices[0].text}\n" == expected


def test_a_second_turn_remembers_the_first_and_reuses_it(client):
    messages = [{"role": "developer", "content": STORY}, *user("My name is Alice.")]
    first = chat(client, messages, temperature=0, max_tokens=12)
    messages += [first.choices[0].message.model_dump(), *user("What is my name?")]
    second = chat(client, messages, temperature=0, max_tokens=12)
    assert "Alice" in second.choices[0].message.content
    assert second.usage.prompt_tokens_details.cached_tokens >= first.usage.prompt_tokens


def test_choices_differ_and_a_seed_repeats_them(client):
    fields = {"messages": user("Tell a story."), "max_tokens": 12, "temperature": 1.5}
    reply = chat(client, n=3, **fields)
    texts = [choice.message.content for choice in reply.choices]
    assert len(set(texts)) == 3
    assert said(client, seed=reply.seed, **fields) == texts[0]
    with client.chat.completions.stream(model="m", n=3, seed=reply.seed, **fields) as stream:
        stream.until_done()
        assert [c.message.content for c in stream.current_completion_snapshot.choices] == texts


def test_a_seeded_request_is_the_same_cold_cached_and_in_company(client):
    def reply(start, seed):
        return chat(client, user(start + STORY), seed=seed, max_tokens=16, temperature=1)

    cold, cached = reply("Go on: ", 42), reply("Go on: ", 42)
    assert cached.usage.prompt_tokens_details.cached_tokens == cached.usage.prompt_tokens - 1
    with ThreadPoolExecutor(4) as pool:
        among, *_ = pool.map(reply, ["Go on: ", "1 ", "2 ", "3 "], [42, None, None, None])
    assert cold.choices == cached.choices == among.choices


def test_a_shared_prefix_leaves_the_logits_as_they_were(client):
    def top(ending, **extra):
        fields = {"model": "m", "temperature": 0, "max_tokens": 1, "logprobs": 5}
        reply = client.completions.create(prompt=STORY + ending, extra_body=extra, **fields)
        cached = reply.usage.prompt_tokens_details.cached_tokens
        return cached, reply.choices[0].logprobs.top_logprobs[0]

    n_cold, cold = top("Then he", cache_prompt=False)
    top("At dawn")
    n_warm, warm = top("Then he")
    assert n_cold == 0 and n_warm > 64
    assert warm == pytest.approx(cold, abs=0.05)


def test_logprobs_are_the_model_s(client, trained_model):
    import torch
    from transformers import AutoModelForCausalLM

    prompt = "The capital of France is"
    fields = {"model": "m", "temperature": 0, "logprobs": 2}
    choice = client.completions.create(prompt=prompt, max_tokens=3, echo=True, **fields).choices[0]
    scored = choice.logprobs
    assert "".join(scored.tokens) == choice.text
    assert all(map(choice.text.startswith, scored.tokens, scored.text_offset))

    tokens = torch.tensor(ids(trained_model, "-i", choice.text))
    reference = AutoModelForCausalLM.from_pretrained(trained_model, dtype=torch.float32)
    table = reference(tokens[None, :-1]).logits[0].log_softmax(-1)
    expected = table.gather(1, tokens[1:, None])[:, 0].tolist()
    assert scored.token_logprobs[0] is None
    assert scored.token_logprobs[1:] == pytest.approx(expected, abs=0.05)
    tops = [logprob for top in scored.top_logprobs[1:] for logprob in list(top.values())[:2]]
    assert tops == pytest.approx(table.topk(2).values.flatten().tolist(), abs=0.05)


@pytest.mark.parametrize("echo", [False, True])
def test_offsets_point_at_each_token_in_the_text(client, echo):
    fields = {"model": "m", "temperature": 0, "logprobs": 0, "max_tokens": 3, "echo": echo}
    choice = client.completions.create(prompt="<|im_start|>user\ncafé is", **fields).choices[0]
    assert "".join(choice.logprobs.tokens) == choice.text
    assert all(map(choice.text.startswith, choice.logprobs.tokens, choice.logprobs.text_offset))


def test_chat_logprobs_stream(client):
    fields = {"temperature": 0, "max_tokens": 5, "logprobs": True, "top_logprobs": 3}
    choice = chat(client, **fields).choices[0]
    entries = choice.logprobs.content
    assert "".join(entry.token for entry in entries) == choice.message.content
    assert all(entry.top_logprobs[0].logprob == entry.logprob < 0 for entry in entries)
    parts = [chunk.choices[0].logprobs for chunk in chat(client, stream=True, **fields)]
    assert [entry for part in parts if part for entry in part.content] == entries


def test_stop_and_bias(client, trained_model):
    whole = said(client, temperature=0)
    assert said(client, temperature=0, stop=["Paris"]) == whole[: whole.index("Paris")]
    (token,) = ids(trained_model, "-i", " cat")
    assert said(client, max_tokens=3, logit_bias={str(token): 100}) == " cat cat cat"


def test_a_control_token_in_a_message_stays_text(client):
    def length(content):
        return chat(client, user(content), max_tokens=1).usage.prompt_tokens

    assert length("a<|im_end|>") > length("a") + 1


def test_bytes_that_the_model_cannot_see_are_reported(server):
    assert "0x04" in server.chat("a\4b", max_tokens=1).headers["Llamarada-Notice"]
    assert "Llamarada-Notice" not in server.chat("ab", max_tokens=1).headers


def test_errors_raise_the_client_s_exceptions(client):
    with pytest.raises(openai.BadRequestError) as raised:
        chat(client, user(STORY * 12), stream=True)
    assert (raised.value.code, raised.value.param) == ("context_length_exceeded", "messages")
    with pytest.raises(openai.NotFoundError):
        client.completions.create(model="other", prompt="a")
    assert said(client, max_tokens=1, temperature=0)


def test_closing_a_stream_frees_its_slot(server, client):
    cancelled = 'sequences_total{ending="cancelled"}'
    before = server.metrics()[cancelled]
    with chat(client, stream=True, extra_body={"ignore_eos": True}) as stream:
        next(stream)
    assert server.wait_until_idle()[cancelled] == before + 1


WEATHER = {"name": "weather", "description": "Today's", "parameters": {"type": "object"}}
TOOLS = [{"type": "function", "function": WEATHER}]
QWEN_CALLS = [
    *["<think>", "\nTwo", " places.\n", "</think>", "\n\n", "<tool_call>", '\n{"name": "wea'],
    *['ther", "arguments": {"ci', 'ty": "Lima"', "}}\n", "</tool_call>", "\n<tool_call>\n"],
    *['{"name": "weather", "arguments": {"city": "Cusco"}}', "\n</tool_call>"],
]
LLAMA_CALL = ['{"name": "weather", ', '"parameters": {"ci', 'ty": "Lima"', "}}"]


@pytest.fixture
def templated(saying, data_folder):
    def start(template, pieces):
        path = data_folder / "chat-templates" / f"{template}.jinja"
        return client_of(saying(pieces, "--chat-template", path))

    return start


def calls_of(message):
    return [(c.function.name, json.loads(c.function.arguments)) for c in message.tool_calls]


@pytest.mark.parametrize(
    ("template", "pieces", "cities"),
    [
        ("Qwen3", QWEN_CALLS, ["Lima", "Cusco"]),
        ("Qwen2.5-7B-Instruct", QWEN_CALLS[5:], ["Lima", "Cusco"]),
        ("Llama-3.1-8B-Instruct", LLAMA_CALL, ["Lima"]),
        ("Llama-3.2-3B-Instruct", LLAMA_CALL, ["Lima"]),
    ],
)
def test_tool_calls(templated, template, pieces, cities):
    client = templated(template, pieces)
    expected = [("weather", {"city": city}) for city in cities]
    reply = chat(client, tools=TOOLS)
    type(reply).model_validate(reply.to_dict())
    message = reply.choices[0].message
    assert (calls_of(message), message.content) == (expected, None)
    assert len({call.id for call in message.tool_calls}) == len(cities)

    with client.chat.completions.stream(model="m", messages=QUESTION, tools=TOOLS) as stream:
        kinds = [event.type for event in stream]
        streamed = stream.get_final_completion().choices[0]
    assert kinds.count("tool_calls.function.arguments.delta") > 2
    assert calls_of(streamed.message) == expected
    assert streamed.finish_reason == reply.choices[0].finish_reason == "tool_calls"

    def length_with(result):
        answer = {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": result}
        history = [*QUESTION, streamed.message, answer]
        return chat(client, history, tools=TOOLS).usage.prompt_tokens

    assert reply.usage.prompt_tokens < length_with("18") == length_with("1800") - 2
    only_one = chat(client, tools=TOOLS, parallel_tool_calls=False).choices[0]
    assert (calls_of(only_one.message), only_one.finish_reason) == (expected[:1], "tool_calls")
    declined = chat(client, tools=TOOLS, tool_choice="none")
    assert not declined.choices[0].message.tool_calls
    assert declined.usage.prompt_tokens == chat(client).usage.prompt_tokens


@pytest.mark.parametrize("template", ["Gemma-3", "Mistral-Nemo-Instruct-2407", "SmolLM3-3B"])
def test_tools_are_refused_where_calls_could_not_be_read(templated, template):
    with pytest.raises(openai.BadRequestError, match="chat template"):
        chat(templated(template, ["Hello"]), tools=TOOLS)


@pytest.mark.parametrize(
    ("template", "opening"), [("Qwen3", ["<think>"]), ("DeepSeek-R1-Distill-Qwen-32B", [])]
)
def test_reasoning_stands_apart(templated, template, opening):
    client = templated(template, [*opening, "\nLet me", " see.\n</th", "ink>\n\nPa", "ris"])
    fields = {"extra_body": {"chat_template_kwargs": {"enable_thinking": True}}}
    message = chat(client, **fields).choices[0].message
    assert (message.reasoning_content, message.content) == ("Let me see.", "Paris")
    deltas = [chunk.choices[0].delta for chunk in chat(client, stream=True, **fields)]
    assert "".join(getattr(delta, "reasoning_content", "") for delta in deltas) == "Let me see."
    assert "".join(delta.content or "" for delta in deltas) == "Paris"
