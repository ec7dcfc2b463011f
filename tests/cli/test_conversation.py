import re

import pytest
from program import EOS, PATIENCE, Terminal, byte_ids, ids, refusal, run, write_scripted_model

CPU = ["--device", "cpu"]


@pytest.fixture
def chat(tmp_path):
    """Flags for a chat whose prompt is its messages, one a line, for a story model to continue."""
    path = tmp_path / "lines.jinja"
    path.write_text("{{ bos_token }}{% for m in messages %}{{ m.content + '\\n' }}{% endfor %}")
    return ["-m", "chat", "--chat-template", path]


def turns(err):
    """The prompt tokens that each turn computed, and those that it found in the cache."""
    found = re.findall(r"prefill (\d+) tokens(?: after (\d+) cached)?", err)
    return [(int(computed), int(cached or 0)) for computed, cached in found]


def test_a_second_turn_is_the_whole_history_afresh_and_reuses_the_cache(device, stories, chat):
    common = [stories, *device, "-t", 0, "--max-tokens", 12]
    result = run(*common, *chat, "-y", "A story.", "-i", "Tom had a dog.", stdin=b"The dog ran.\n")

    history, replies = "A story.\n", []
    for message in ["Tom had a dog.", "The dog ran."]:
        prompt = f"{history}{message}\n"
        history = run(*common, "-i", prompt).out
        replies.append(history.removeprefix(prompt))
    assert result.out == "".join(replies)
    (first, _), (computed, cached) = turns(result.err)
    assert computed + cached == len(ids(stories, "-i", prompt))
    assert cached > first


def test_nothing_follows_the_end_of_a_turn_or_of_the_input(device, new_model):
    model = write_scripted_model(new_model, [*byte_ids("Ok"), EOS])
    assert run(model, *device, "-m", "chat", stdin=b"one\n\ntwo\r\nthree").out == "Ok\n" * 3
    assert run(model, *device, "-m", "chat").out == ""


def test_a_long_message_is_one_turn(new_model, chat):
    model = write_scripted_model(new_model, [EOS], context=4096)
    message = "word " * 420 + "\n"
    result = run(model, *CPU, *chat, stdin=message.encode())
    assert turns(result.err) == [(len(ids(model, "-i", message)), 0)]


def test_a_control_token_in_a_message_stays_text(new_model, unpack):
    model = write_scripted_model(new_model, [9906, 128009], vocab_size=128256)
    common = [model, *CPU, "-z", unpack("tokenizers/llama3/tokenizer.bin"), "-m", "chat"]
    plain, typed = run(*common, "-i", "a"), run(*common, "-i", "<|eot_id|>")
    assert plain.out == typed.out == "Hello\n"
    assert turns(typed.err)[0][0] - turns(plain.err)[0][0] == 6


def test_a_template_that_rewrites_history_rewinds_the_cache(stories, tmp_path):
    path = tmp_path / "forgetful.jinja"
    path.write_text("{{ bos_token }}{{ messages[0].content }} {{ messages[-1].content }}")
    common = [stories, *CPU, "-t", 0, "--max-tokens", 6]
    chat = ["-m", "chat", "--chat-template", path, "-y", "Once upon a time"]
    result = run(*common, *chat, stdin=b"there was\nthe\n")
    fresh = run(*common, *chat, "-i", "the")
    assert result.out.endswith("\n" + fresh.out)
    assert turns(result.err)[1] == (1, 5)


def test_a_full_context_is_said_and_nothing_is_dropped(endless, chat):
    line = refusal(endless, *CPU, *chat, "--context", 40, "-y", "Keep me", stdin=b"one\ntwo\n")
    assert re.search(r"context is full.* \d+ tokens.* 40", line)


def test_the_terminal_edits_recalls_interrupts_and_leaves(endless, chat):
    n_tokens = len(ids(endless, "-i", "héllo\n"))
    with Terminal(endless, *CPU, *chat, "-n", 0) as terminal:

        def interrupted_turn(keys):
            terminal.answer(keys)
            terminal.expect("xyxy")
            terminal.type("\x03")
            terminal.expect("stopped: interrupted")
            return sum(turns(terminal.expect("tok/s"))[0])

        terminal.answer("\x03")
        terminal.answer("dropped")
        terminal.answer("\x03", shown="dropped")
        assert interrupted_turn("élloZ\x7f\x01h\n") == n_tokens
        assert interrupted_turn("héllo\n") > 2 * n_tokens
        terminal.answer("/clear\n")
        assert interrupted_turn("\x1b[A\x1b[A\n") == n_tokens
        terminal.answer("\x04")
        assert terminal.process.wait(PATIENCE) == 0


def test_the_terminal_outlives_a_message_that_does_not_fit(new_model, chat):
    model = write_scripted_model(new_model, [*byte_ids("Ok"), EOS], context=32)
    with Terminal(model, *CPU, *chat) as terminal:
        terminal.answer("Z" * 40 + "\n")
        terminal.expect("context is full")
        terminal.answer("one\\\n")
        terminal.answer("two\n")
        terminal.expect("Ok")
        assert turns(terminal.expect("tok/s")) == [(len(ids(model, "-i", "one\ntwo\n")), 0)]
