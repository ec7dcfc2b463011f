"""What goes wrong around a run ends it, with the cause and the right status."""

import bisect
import os
import re
import resource
import signal
import subprocess
import time
from pathlib import Path

import pytest
from program import PATIENCE, Terminal, attempt, command, refusal

CPU = ["--device", "cpu"]


@pytest.mark.parametrize("mode", ["generate", "chat", "perplexity", "bench"])
def test_one_nan_weight_is_an_error(mode, device, stories, new_model):
    weights = bytearray(stories.read_bytes())
    at = 28 + 4 * (512 * 64 + 5 * 64 + 10)  # in the first layer's wq
    weights[at : at + 4] = b"\x00\x00\xc0\x7f"
    new_model.write_bytes(weights)
    flags = ["-m", mode, "-i", "Once upon a time", *["--context", 4] * (mode == "perplexity")]
    assert "not finite" in refusal(new_model, *device, *flags)


def test_a_closed_pipe_stops_it_at_once(endless):
    with subprocess.Popen(command(endless, *CPU, "-n", 0), stdout=subprocess.PIPE) as process:
        assert process.stdout.read(5) == b"xyxyx"
        process.stdout.close()
        assert process.wait(PATIENCE) == -signal.SIGPIPE


@pytest.mark.parametrize("flags", [[], ["-m", "tokenize"], ["--help"]], ids=str)
def test_a_full_disk_is_an_error(flags, stories):
    with open("/dev/full", "wb") as full:
        done = subprocess.run(command(stories, *CPU, *flags), stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 1
    assert b"No space left" in done.stderr


def test_ctrl_c_ends_it_with_its_statistics(device, endless):
    with Terminal(endless, *device, "-n", 0) as terminal:
        terminal.expect("xyxy")
        terminal.type("\x03")
        terminal.expect("stopped: interrupted")
        terminal.expect("tok/s")
        assert terminal.process.wait(PATIENCE) == 130


def test_ctrl_c_ends_a_chat_that_a_script_feeds(endless):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command(endless, *CPU, "-m", "chat", "-n", 0), **pipes) as process:
        process.stdin.write(b"first\n")
        process.stdin.flush()
        assert process.stdout.read(4) == b"xyxy"
        process.send_signal(signal.SIGINT)
        assert b"stopped: interrupted" in process.communicate(timeout=PATIENCE)[1]
        assert process.returncode == 130


def test_ctrl_c_ends_it_while_its_reader_stalls(endless):
    flags = [endless, *CPU, "--threads", 1, "-n", 0]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "pipesize": 4096}
    with subprocess.Popen(command(*flags), **pipes) as process:
        assert process.stdout.peek()
        # With one thread, only the full pipe puts it to sleep.
        while "State:\tS" not in Path(f"/proc/{process.pid}/status").read_text():
            assert process.poll() is None
            time.sleep(0.001)
        process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE) == 130
        assert process.stderr.read().endswith(b"stopped: interrupted\n")


@pytest.mark.parametrize(("path", "cause"), [("/", b"Is a directory"), ("/dev/zero", b"256 MB")])
def test_a_chat_that_cannot_read_its_input_is_an_error(path, cause, stories):
    source = os.open(path, os.O_RDONLY)
    chat = command(stories, *CPU, "-m", "chat")
    done = subprocess.run(chat, stdin=source, capture_output=True, timeout=PATIENCE)
    os.close(source)
    assert done.returncode == 1 and cause in done.stderr


@pytest.mark.parametrize("mode", ["generate", "bench"])
def test_a_lost_device_is_an_error(mode, build_folder, trained_model):
    program = [build_folder / "tests/simulated_device", "0", "0", "0"]
    done = subprocess.run(
        [*program, trained_model, "-m", mode, "-i", "a", "--ignore-eos"],
        env={**os.environ, "LOST_AFTER_STEPS": "9"},
        capture_output=True,
        timeout=PATIENCE,
    )
    assert done.returncode == 1
    assert done.stderr.endswith(b"error: the simulated device is lost\n")


def test_every_limit_on_memory_gives_the_text_or_the_cause(stories):
    flags = [stories, *CPU, "--threads", 2, "--weights", "bf16", "-t", 0, "--max-tokens", 5]
    flags += ["-i", "Once upon a time " * 20]

    def within(kibibytes, *arguments):
        limit = (kibibytes << 10,) * 2
        return attempt(
            *arguments, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, limit)
        )

    # Below some limit the system cannot even start it.
    limits = range(1 << 10, 1 << 20, 1 << 10)
    least = bisect.bisect(limits, False, key=lambda limit: within(limit, "--version").status == 0)
    causes = []
    for limit in limits[least:]:
        result = within(limit, *flags)
        if result.status == 0:
            break
        assert result.status == 1, result.err
        causes.append(result.err.splitlines()[-1])
        assert re.search("memory|^libgomp: Thread creation failed", causes[-1])
    assert causes and result.out == attempt(*flags).out
