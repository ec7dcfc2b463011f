#!/usr/bin/env python3
"""Times streams of completions from a running server.

Each round starts its streams together, on fresh prompts of token ids, and ignores end tokens. So
the model may have random weights, and nothing comes from the prefix cache.
"""

import argparse
import contextlib
import itertools
import json
import os
import random
import selectors
import socket
import statistics
import sys
import time
from dataclasses import dataclass, field
from http.client import HTTPResponse
from io import BytesIO
from typing import Any
from urllib.parse import urlsplit

TOKEN_IDS = range(10, 500)  # in every vocabulary
PATIENCE = 600  # seconds without a byte

Mark = tuple[float, int]  # a time, and the tokens that a stream had by then


class LoadError(Exception):
    pass


@dataclass
class Stream:
    """Bytes are only stamped and kept during a round, so that one process keeps up with a GPU."""

    arrivals: list[tuple[float, bytes]] = field(default_factory=list)

    def makefile(self, _mode: str) -> BytesIO:
        return BytesIO(b"".join(data for _, data in self.arrivals))

    def marks(self, n_tokens: int) -> list[Mark]:
        """One for each event that brought tokens. A token that is part of a character has none."""
        recorded: Any = self
        response = HTTPResponse(recorded)
        response.begin()
        body = response.read()
        if response.status != 200 or not body.endswith(b"data: [DONE]\n\n"):
            raise LoadError(f"status {response.status}: {body[-300:].decode(errors='replace')}")
        # Chunk framing holds no blank line without a CR, so the raw bytes show where events end.
        times: list[float] = []
        last_byte = b""
        for when, data in self.arrivals:
            times += [when] * (last_byte + data).count(b"\n\n")
            last_byte = data[-1:]
        marks: list[Mark] = []
        for when, event in zip(times, body.split(b"\n\n")[:-2], strict=False):
            count = json.loads(event.removeprefix(b"data: "))["usage"]["completion_tokens"]
            if not marks or count > marks[-1][1]:
                marks.append((when, count))
        if marks[-1][1] != n_tokens:
            raise LoadError(f"a stream had {marks[-1][1]} of {n_tokens} tokens; raise the context")
        return marks


def request_bytes(options: argparse.Namespace, seed: int) -> bytes:
    body = {
        "prompt": random.choices(TOKEN_IDS, k=options.prompt_tokens),
        "max_tokens": options.max_tokens,
        "temperature": 1,
        "top_p": 0.9,
        "seed": seed,
        "ignore_eos": True,
        "stream": True,
        "stream_options": {"continuous_usage_stats": True},
    }
    text = json.dumps(body)
    key = os.environ.get("LLAMARADA_API_KEY")
    head = [
        "POST /v1/completions HTTP/1.1",
        f"Host: {options.url.netloc}",
        "Connection: close",
        "Content-Type: application/json",
        f"Content-Length: {len(text)}",
        *([f"Authorization: Bearer {key}"] if key else []),
    ]
    return "\r\n".join([*head, "", text]).encode()


def run_round(options: argparse.Namespace, n_streams: int) -> list[list[Mark]]:
    """Times count from when the first request is sent."""
    requests = [request_bytes(options, seed) for seed in range(n_streams)]
    streams = [Stream() for _ in requests]
    with contextlib.ExitStack() as stack:
        selector = stack.enter_context(selectors.DefaultSelector())
        address = (options.url.hostname, options.url.port)
        sockets = [stack.enter_context(socket.create_connection(address)) for _ in streams]
        for connection, stream in zip(sockets, streams, strict=True):
            selector.register(connection, selectors.EVENT_READ, (connection, stream))
        start = time.perf_counter()
        for connection, request in zip(sockets, requests, strict=True):
            connection.sendall(request)
        while selector.get_map():
            ready = selector.select(PATIENCE)
            if not ready:
                raise LoadError(f"the server sent nothing for {PATIENCE} s")
            for key, _ in ready:
                connection, stream = key.data
                if data := connection.recv(1 << 16):
                    stream.arrivals.append((time.perf_counter() - start, data))
                else:
                    selector.unregister(connection)
    return [stream.marks(options.max_tokens) for stream in streams]


def decode_rate(streams: list[list[Mark]]) -> float | None:
    """Tokens a second from when the last stream has begun until the first has ended."""
    begin, end = max(marks[0][0] for marks in streams), min(marks[-1][0] for marks in streams)
    spans = [[mark for mark in marks if begin <= mark[0] <= end] for marks in streams]
    if not all(span and span[-1][0] > span[0][0] for span in spans):
        return None
    return sum((span[-1][1] - span[0][1]) / (span[-1][0] - span[0][0]) for span in spans)


def percentiles_ms(name: str, seconds: list[float]) -> dict[str, float | None]:
    ordered = sorted(seconds)
    return {
        f"{name}_p{rank}_ms": 1000 * ordered[len(ordered) * rank // 100] if ordered else None
        for rank in (50, 99)
    }


def figures(rounds: list[list[list[Mark]]]) -> dict[str, float | None]:
    streams = [marks for streams in rounds for marks in streams]
    totals = [sum(m[-1][1] for m in each) / max(m[-1][0] for m in each) for each in rounds]
    rates = [rate for each in rounds if (rate := decode_rate(each))]
    gaps = [
        (time_b - time_a) / (count_b - count_a)
        for marks in streams
        for (time_a, count_a), (time_b, count_b) in itertools.pairwise(marks)
    ]
    return {
        "streams": len(rounds[0]),
        "decode_tok_s": statistics.median(rates) if rates else None,
        "total_tok_s": statistics.median(totals),
        **percentiles_ms("first_token", [marks[0][0] for marks in streams]),
        **percentiles_ms("between", gaps),
    }


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", type=urlsplit, help="the server's, as http://HOST:PORT")
    parser.add_argument("--streams", type=positive, nargs="+", default=[1, 8, 16, 64])
    parser.add_argument("--prompt-tokens", type=positive, default=128)
    parser.add_argument("--max-tokens", type=positive, default=128)
    parser.add_argument("--rounds", type=positive, default=5, help="after one to warm up")
    parser.add_argument("--json", action="store_true", help="one JSON object a line")
    options = parser.parse_args()
    if options.url.scheme != "http" or not options.url.hostname or not options.url.port:
        parser.error("give the URL as http://HOST:PORT")

    for index, n_streams in enumerate(options.streams):
        try:
            row = figures([run_round(options, n_streams) for _ in range(options.rounds + 1)][1:])
        except (LoadError, OSError) as error:
            sys.exit(f"error: {options.url.geturl()}: {error}")
        if options.json:
            print(json.dumps(row), flush=True)
            continue
        if index == 0:
            print(*row, sep="  ")
        cells = {
            name: "-" if value is None else f"{round(value, 2)}" for name, value in row.items()
        }
        print(*(cell.rjust(len(name)) for name, cell in cells.items()), sep="  ", flush=True)


if __name__ == "__main__":
    main()
