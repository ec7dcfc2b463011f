"""Starting a server on a free port of this machine, and talking to it."""

import http.client
import json
import os
import socket
import struct
import subprocess
import time
from dataclasses import dataclass

from program import EOS, PATIENCE, PROGRAM, write_scripted_model

CHAT, TEXT = "/v1/chat/completions", "/v1/completions"
FIRST_PIECE = 259


def user(content):
    return [{"role": "user", "content": content}]


def write_saying_model(folder, pieces, ends=True, context=4096):
    """Says `pieces`, a token each, after any prompt; then stops, or starts again."""
    folder.mkdir(parents=True, exist_ok=True)
    entries = [b"<unk>", b"\n<s>\n", b"\n</s>\n", *(b"<0x%02X>" % byte for byte in range(256))]
    entries += [piece if isinstance(piece, bytes) else piece.encode() for piece in pieces]
    packed = [struct.pack("<fI", 0, len(entry)) + entry for entry in entries]
    longest = struct.pack("<I", max(map(len, entries)))
    (folder / "tokenizer.bin").write_bytes(longest + b"".join(packed))
    tokens = [*range(FIRST_PIECE, len(entries)), *[EOS] * ends]
    return write_scripted_model(
        folder / "model.bin", tokens, vocab_size=len(entries), context=context
    )


@dataclass
class Response:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self):
        assert self.status == 200, self.body
        return json.loads(self.body.decode())

    def chunks(self):
        """Of a stream that ended well. Each is decoded alone, so each must be whole UTF-8."""
        assert self.status == 200, self.body
        *events, done, rest = self.body.split(b"\n\n")
        assert (done, rest) == (b"data: [DONE]", b"")
        return [json.loads(event.decode().removeprefix("data: ")) for event in events]

    def texts(self):
        """Of each choice, streamed or not."""
        is_streamed = self.headers.get_content_type() == "text/event-stream"
        texts = {}
        for chunk in self.chunks() if is_streamed else [self.json()]:
            for choice in chunk["choices"]:
                message = choice.get("delta", choice.get("message"))
                text = choice["text"] if message is None else message.get("content", "")
                texts[choice["index"]] = texts.get(choice["index"], "") + text
        return [texts[index] for index in range(len(texts))]

    def error(self, status=400):
        assert self.status == status, self.body
        error = json.loads(self.body.decode())["error"]
        assert set(error) == {"message", "type", "param", "code"}
        return error


def read_response(connection, method="POST"):
    response = http.client.HTTPResponse(connection, method=method)
    response.begin()
    return Response(response.status, response.headers, response.read())


def wire(path, body=None, headers=(), method=None):
    """A request's bytes. `body` is bytes, or else goes as JSON; a header of None is left out."""
    method = method or ("GET" if body is None else "POST")
    if not isinstance(body, bytes):
        body = b"" if body is None else json.dumps(body).encode()
    fields = {"Host": "localhost", "Content-Length": len(body), **dict(headers)}
    head = "".join(f"{name}: {value}\r\n" for name, value in fields.items() if value is not None)
    return f"{method} {path} HTTP/1.1\r\n{head}\r\n".encode() + body


class Server:
    """Must exit with status 0, which a sanitizer's report would change."""

    def __init__(self, model, *flags, program=(PROGRAM,), environment=()):
        variables = {**os.environ, "LLAMARADA_API_KEY": "", **dict(environment)}
        arguments = [*program, model, "-m", "serve", "--port", 0, "--model-name", "m", *flags]
        self.process = subprocess.Popen(
            list(map(str, arguments)), stderr=subprocess.PIPE, text=True, env=variables
        )
        self.log = ""
        self.greeting = self.expect(" at http://")
        self.port = int(self.greeting.rsplit(":", 1)[1])
        self.url = f"http://127.0.0.1:{self.port}"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        try:
            self.log += self.process.communicate(timeout=PATIENCE)[1]
        finally:
            self.process.kill()
        assert self.process.returncode == 0, self.log

    def expect(self, text):
        """The next line of stderr that holds `text`."""
        while text not in (line := self.process.stderr.readline()):
            assert line, self.log
            self.log += line
        return line

    def connect(self, data=b"", receive_buffer=None):
        connection = socket.socket()
        connection.settimeout(PATIENCE)
        if receive_buffer:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
        connection.connect(("127.0.0.1", self.port))
        connection.sendall(data)
        return connection

    def exchange(self, data):
        with self.connect(data) as connection:
            return read_response(connection)

    def ask(self, *request, **parts):
        return self.exchange(wire(*request, **parts))

    def chat(self, content="hi", **fields):
        return self.ask(CHAT, {"messages": user(content), **fields})

    def complete(self, prompt="hi", **fields):
        return self.ask(TEXT, {"prompt": prompt, **fields})

    def metrics(self):
        lines = self.ask("/metrics").body.decode().splitlines()
        samples = (line.split() for line in lines if not line.startswith("#"))
        return {name.removeprefix("llamarada_"): float(value) for name, value in samples}

    def wait_for(self, **wanted):
        deadline = time.monotonic() + PATIENCE
        while not wanted.items() <= (metrics := self.metrics()).items():
            assert time.monotonic() < deadline, metrics
            time.sleep(0.005)
        return metrics

    def wait_until_idle(self):
        return self.wait_for(sequences_running=0, sequences_waiting=0, kv_pages_held=0)
