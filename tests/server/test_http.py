"""Connections, limits, who may connect, and stopping."""

import json
import signal
import subprocess
import sys

import load
import pytest
from program import PATIENCE, refusal
from serving import CHAT, TEXT, Server, read_response, user, wire

HI = {"messages": user("hi")}
LONG = {"prompt": [20], "max_tokens": 100_000, "ignore_eos": True}
CANCELLED = 'sequences_total{ending="cancelled"}'


def read_to_end(connection):
    return b"".join(iter(lambda: connection.recv(1 << 16), b""))


def test_routes(hello):
    assert hello.ask("/health").json() == {"status": "ok"}
    assert hello.ask("/v1/models").json()["data"] == [hello.ask("/v1/models/%6D").json()]
    assert "/v1/completions" in hello.ask("/v1/embeddings", {}).error(404)["message"]
    assert hello.ask(CHAT).error(405) and hello.ask(CHAT).headers["Allow"] == "POST"


def test_a_connection_serves_many_requests(hello):
    with hello.connect() as connection:
        for stream in [True, False, True]:
            connection.sendall(wire(CHAT, {**HI, "stream": stream}))
            assert read_response(connection).texts() == ["Hello there"]
        connection.sendall(wire("/", method="HEAD"))
        assert read_response(connection, "HEAD").status == 200
        connection.sendall(wire(CHAT, HI) * 2 + wire(CHAT, HI, {"Connection": "close"}))
        everything = read_to_end(connection)
        assert everything.startswith(b"HTTP/1.1 200") and everything.count(b"Hello there") == 3


def test_bodies_in_chunks_and_after_a_go_ahead(hello):
    body = json.dumps(HI).encode()
    chunks = b"".join(b"1\r\n%c\r\n" % byte for byte in body) + b"0\r\n\r\n"
    headers = {"Content-Length": None, "Transfer-Encoding": "chunked", "Expect": "100-continue"}
    with hello.connect(wire(CHAT, b"", headers)) as connection:
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(chunks)
        assert read_response(connection).texts() == ["Hello there"]


def test_http_1_0_gets_a_stream_without_chunks(hello):
    response = hello.exchange(wire(CHAT, {**HI, "stream": True}).replace(b"/1.1", b"/1.0"))
    assert "Transfer-Encoding" not in response.headers and response.texts() == ["Hello there"]


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        (b"", "not valid"),
        (b'{"messages": [', "not valid"),
        (b'{"prompt": "\xff"}', "not valid UTF-8"),
        (b'{"prompt": "\\ud800"}', "not valid"),
        (b'{"n": 1e999}', "too large"),
        (b"[]", "not a JSON object"),
        (b"[" * 1_000_000, "64 levels"),
        (json.dumps(dict.fromkeys(range(1025))).encode(), "1024 members"),
    ],
    ids=range(8),
)
def test_a_bad_body(hello, body, complaint):
    assert complaint in hello.ask(TEXT, body).error()["message"]


def test_limits_on_size(hello):
    limit = 8 << 20
    assert hello.ask(CHAT, json.dumps(HI).encode().ljust(limit)).texts() == ["Hello there"]
    assert str(limit) in hello.ask(CHAT, b"", {"Content-Length": limit + 1}).error(413)["message"]
    assert hello.ask(CHAT, b" " * (limit + 1)).error(413)
    chunked = {"Content-Length": None, "Transfer-Encoding": "chunked"}
    assert hello.ask(CHAT, (b"100000\r\n" + b" " * 0x100000 + b"\r\n") * 9, chunked).error(413)
    assert hello.ask("/health", headers={"Cookie": "a" * 40_000}).error(431)
    assert hello.exchange(b"nonsense\r\n\r\n").error(400)


def test_a_client_that_stalls_is_let_go(saying):
    server = saying(["a" * 500, "b" * 500], "--idle-timeout", 1, ends=False, context=100_000)
    request = wire(CHAT, HI)
    with (
        server.connect() as silent,
        server.connect(request[:20]) as in_head,
        server.connect(request[:-5]) as in_body,
        server.connect(wire(TEXT, {**LONG, "stream": True}), receive_buffer=1024),
    ):
        assert server.chat(max_tokens=1).texts() == ["a" * 500]
        assert silent.recv(1) == b""
        assert "1 s" in read_response(in_head).error(408)["message"]
        assert read_response(in_body).error(408)
        server.wait_for(**{CANCELLED: 1})


def test_waiting_for_the_model_is_not_stalling(simulated):
    server = simulated(700_000, 0, "--idle-timeout", 1)
    assert server.complete(max_tokens=2, ignore_eos=True).json()["usage"]["completion_tokens"] == 2


def test_a_full_queue_refuses_at_once_and_a_client_that_leaves_it_makes_room(simulated):
    server = simulated(50_000, 0, "--slots", 1, "--max-queue", 1)
    assert "hold 2" in server.complete(n=3).error()["message"]
    with server.connect(wire(TEXT, LONG)):
        server.wait_for(sequences_running=1)
        with server.connect(wire(TEXT, LONG)):
            server.wait_for(sequences_waiting=1)
            response = server.complete(stream=True)
            assert response.error(429)["code"] == "queue_full" and response.headers["Retry-After"]
        server.wait_for(sequences_waiting=0, sequences_running=1, **{CANCELLED: 1})
    assert server.complete(max_tokens=1).status == 200


def test_connections_are_limited(saying):
    server = saying(["Hello"], "--slots", 1, "--max-queue", 0)
    connections = [server.connect() for _ in range(513)]
    assert "513 connections" in server.ask("/health").error(503)["message"]
    connections[0].sendall(wire(CHAT, HI))
    assert read_response(connections[0]).texts() == ["Hello"]
    for connection in connections:
        connection.close()


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("n_prompt", [1, 100_000], ids=["decoding", "prefill"])
def test_a_client_that_leaves_stops_the_work(saying, stream, n_prompt):
    server = saying(["ab", "cd"], ends=False, context=200_000)
    with server.connect(wire(TEXT, {**LONG, "prompt": [20] * n_prompt, "stream": stream, "n": 2})):
        server.wait_for(sequences_running=2 if n_prompt == 1 else 1)
    metrics = server.wait_until_idle()
    assert metrics[CANCELLED] == 2
    assert n_prompt == 1 or metrics["generated_tokens_total"] == 0


def test_a_device_is_not_handed_more_of_a_prompt_than_a_chunk(simulated):
    server = simulated(1000, 200, "--context", 1 << 20, "--slots", 2)
    with server.connect(wire(TEXT, {"prompt": [20] * 1_000_000})):  # minutes of work
        server.wait_for(sequences_running=1)
        assert server.complete(max_tokens=1).status == 200
    assert server.wait_until_idle()[CANCELLED] == 1


def test_a_long_prompt_does_not_stall_a_stream(saying):
    server = saying(["ab", "cd"], ends=False, context=200_000)
    with server.connect(wire(TEXT, {**LONG, "prompt": [20] * 100_000})):
        server.wait_for(sequences_running=1)
        assert server.complete(max_tokens=4, stream=True).texts() == ["abcdabcd"]
    assert server.wait_until_idle()["generated_tokens_total"] == 4


@pytest.mark.parametrize(
    ("host", "origin", "status"),
    [
        ("localhost:9", None, 200),
        ("LocalHost", None, 200),
        ("[::1]:80", None, 200),
        ("127.0.0.1:9", "http://127.0.0.1:9", 200),
        (None, None, 403),
        ("other.invalid", None, 403),
        ("localhost.other.invalid:9", None, 403),
        ("other.invalid:9", "http://other.invalid:9", 403),
        ("localhost:9", "http://other.invalid", 403),
        ("localhost:9", "http://localhost:90", 403),
        ("localhost:9", "null", 403),
        ("localhost:9", "", 403),
    ],
)
def test_pages_from_elsewhere_are_kept_out(hello, host, origin, status):
    for request in [(CHAT, HI), ("/v1/models", None)]:
        response = hello.ask(*request, {"Host": host, "Origin": origin})
        assert response.status == status and "Access-Control-Allow-Origin" not in response.headers


def test_it_listens_on_loopback_unless_it_has_a_key(hello, stories, monkeypatch):
    assert "http://127.0.0.1:" in hello.greeting
    monkeypatch.delenv("LLAMARADA_API_KEY", raising=False)
    flags = [stories, "-m", "serve", "--port"]
    assert "needs an API key" in refusal(*flags, 0, "--host", "0.0.0.0")
    assert "line end" in refusal(*flags, 0, "--api-key", "secret\r")
    assert "cannot listen" in refusal(*flags, hello.port)


def test_flags_that_cannot_work_are_refused(stories):
    flags = [stories, "-m", "serve", "--port", 0]
    assert "--cache 64" in refusal(*flags, "--cache", 64, "--context", 128)
    assert "absent.jinja" in refusal(*flags, "--chat-template", "absent.jinja")


def test_the_key(saying):
    server = saying(["Hello"], environment={"LLAMARADA_API_KEY": "secret"})
    for wrong in [None, "secret", "Bearer", "Bearer secre", "Bearer secretsecret", "Bearer Secret"]:
        for request in [(CHAT, HI), ("/v1/models", None), ("/metrics", None), ("/other", None)]:
            assert server.ask(*request, {"Authorization": wrong}).error(401)
    assert server.ask(CHAT, HI, {"Authorization": "bearer secret"}).texts() == ["Hello"]
    assert server.ask("/health").status == server.ask("/").status == 200


def test_prompts_are_not_logged(stories):
    with Server(stories) as server:
        server.chat("private words", max_tokens=2)
        server.chat("private words", private="words")
        server.ask(CHAT, b"private words")
    assert "private" not in server.log


def test_sigterm_lets_running_and_queued_requests_finish(simulated):
    server = simulated(20_000, 0, "--slots", 1)
    request = wire(TEXT, {**LONG, "max_tokens": 40})
    with server.connect() as idle, server.connect(request) as a, server.connect(request) as b:
        server.wait_for(sequences_running=1, sequences_waiting=1)
        server.process.terminate()
        assert idle.recv(1) == b""
        for connection in (a, b):
            assert read_response(connection).json()["usage"]["completion_tokens"] == 40
    assert server.process.wait(PATIENCE) == 0


def test_a_second_signal_stops_at_once(build_folder, trained_model):
    server = Server(trained_model, program=[build_folder / "tests" / "simulated_device", 1e5, 0, 0])
    with server.connect(wire(TEXT, LONG)):
        server.wait_for(sequences_running=1)
        server.process.terminate()
        server.expect("stopping")
        server.process.terminate()
        assert server.process.wait(PATIENCE) == -signal.SIGTERM


def test_a_lost_device_answers_what_is_under_way_and_ends_the_server(build_folder, trained_model):
    program = [build_folder / "tests" / "simulated_device", 20_000, 0, 0]
    server = Server(
        trained_model, "--slots", 1, program=program, environment={"LOST_AFTER_STEPS": "50"}
    )
    with server.connect(wire(TEXT, LONG)) as running, server.connect(wire(TEXT, LONG)) as queued:
        for connection in (running, queued):
            assert "device is lost" in read_response(connection).error(500)["message"]
    assert server.process.wait(PATIENCE) == 1
    assert server.process.stderr.read().endswith("error: the simulated device is lost\n")


def test_the_load_tool_times_a_server(simulated):
    server = simulated(1000, 1)
    flags = ["--streams", "1", "3", "--rounds", "2", "--json"]
    output = subprocess.check_output([sys.executable, load.__file__, server.url, *flags])
    rows = [json.loads(line) for line in output.splitlines()]
    assert [row["streams"] for row in rows] == [1, 3]
    assert all(0 < row["total_tok_s"] <= 1000 * row["streams"] for row in rows)
    metrics = server.wait_until_idle()
    assert metrics["generated_tokens_total"] == metrics["prompt_tokens_total"] == 3 * 4 * 128
    assert metrics["cached_tokens_total"] == 0


def test_the_load_tool_s_figures():
    early, late = [(1, 1), (2, 2), (3, 3), (4, 4)], [(2, 1), (4, 3), (8, 4)]
    assert load.figures([[early, late]]) == {
        "streams": 2,
        "decode_tok_s": 2,
        "total_tok_s": 1,
        "first_token_p50_ms": 2000,
        "first_token_p99_ms": 2000,
        "between_p50_ms": 1000,
        "between_p99_ms": 4000,
    }
