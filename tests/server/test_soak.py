"""Many clients at once, good and bad, on a cache that is too small for them.

LLAMARADA_SOAK sets the number of requests.
"""

import collections
import os
import random
import re
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from serving import CHAT, TEXT, read_response, user, wire

N_REQUESTS = int(os.environ.get("LLAMARADA_SOAK", 600))
N_CLIENTS = 24
OPENINGS = ["Once upon a time", "Tom and Lily went to the park. " * 8, "The big dog was sad. " * 14]


def cases(count):
    """Seeded requests, many of which share a prefix."""
    rng = random.Random(1)
    for index in range(count):
        text = rng.choice(OPENINGS) + f" {index}."
        fields = {"seed": index, "max_tokens": rng.choice([1, 20, 70, 140])}
        fields |= rng.choice([{}, {}, {"n": 3}, {"stop": [" the"]}, {"frequency_penalty": 1}])
        if index % 2:
            yield TEXT, {"prompt": text, "logprobs": rng.choice([None, None, 2]), **fields}
        else:
            yield CHAT, {"messages": user(text), **fields}


def resident_kb(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(r"VmRSS:\s*(\d+)", status)[1])


def test_a_seeded_request_is_the_same_beside_63_others(serve, stories, device):
    server = serve(stories, *device, "--slots", 64)
    bodies = [{"prompt": f"{i} dogs", "seed": i, "max_tokens": 300} for i in range(64)]
    bodies = [{**body, "ignore_eos": True} for body in bodies]
    alone = [server.ask(TEXT, body).texts() for body in bodies[::8]]
    connections = [server.connect(wire(TEXT, body)) for body in bodies]
    together = [read_response(connection).texts() for connection in connections]
    for connection in connections:
        connection.close()
    assert together[::8] == alone
    assert len({texts[0] for texts in together}) == 64


def test_soak(serve, stories):
    small = ["--device", "cpu", "--threads", 1]
    roomy = serve(stories, *small)
    known = [
        (*case, roomy.ask(case[0], {**case[1], "cache_prompt": False}).texts())
        for case in cases(60)
    ]
    server = serve(stories, *small, "--slots", 16, "--cache", 768)

    def one_request(index):
        rng = random.Random(index)
        path, body, expected = rng.choice(known)
        request = wire(path, {**body, "stream": rng.random() < 0.5})
        kind = rng.choices(["plain", "slow", "leaves", "half", "bad"], [60, 10, 15, 5, 10])[0]
        if kind == "plain":
            assert server.exchange(request).texts() == expected
        elif kind == "slow":
            with server.connect(request[:40], receive_buffer=1024) as connection:
                time.sleep(0.01)
                connection.sendall(request[40:])
                time.sleep(rng.random() * 0.3)
                assert read_response(connection).texts() == expected
        elif kind == "leaves":
            with server.connect(request) as connection:
                time.sleep(rng.random() * 0.1)
                resets = struct.pack("ii", rng.randrange(2), 0)
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, resets)
        elif kind == "half":
            server.connect(request[: rng.randrange(len(request))]).close()
        else:
            cut = request.partition(b"\r\n\r\n")[2][: -rng.randrange(1, 30)]
            bad = rng.choice([cut, b"[" * 999, {**body, "top_p": 2}, {**body, "other": 1}])
            assert server.ask(path, bad).error()
        return kind

    kinds, resident = collections.Counter(), []
    with ThreadPoolExecutor(N_CLIENTS) as pool:
        for quarter in range(4):
            kinds.update(pool.map(one_request, range(quarter, N_REQUESTS, 4)))
            metrics = server.wait_until_idle()
            resident.append(resident_kb(server))
    cancelled = metrics['sequences_total{ending="cancelled"}']
    print(f"{dict(kinds)}, {metrics['pauses_total']} pauses, {cancelled} cancelled, {resident} kB")
    assert min(metrics["pauses_total"], metrics["cached_tokens_total"], cancelled) > 0
    assert metrics['sequences_total{ending="failed"}'] == 0
    assert resident[-1] < 1.2 * resident[1]
