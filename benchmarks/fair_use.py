"""How long a short chat takes while another caller does their worst, beside the same chat on an idle server."""

import argparse
import json
import resource
import socket
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from benchmarks.edits.measuring import conditions, write
from lethegate.detectors.setup import DEFAULT_MODEL
from tests.support.keys import temporary_keys
from tests.support.servers import NAME, Gateway, until

SAID = {"role": "user", "content": "a"}
STORY = {"messages": [{"role": "user", "content": "Tell me a story."}], "temperature": 1, "max_tokens": 8}
BODIES = {
    "300,000 messages": {"messages": [SAID] * 300_000},
    "2,048 messages": {"messages": [SAID] * 2_048},
    "16,000 content parts": {"messages": [{"role": "user", "content": [{"type": "text", "text": "a"}] * 16_000}]},
    "n=128": STORY | {"n": 128},
    "n=16": STORY | {"n": 16},
}
UNFINISHED = 1_024


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fair_use", description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with ExitStack() as stack:
        state = Path(stack.enter_context(tempfile.TemporaryDirectory()), "state")
        # With a device of its own, the background of a first fit is not computed on the engine meanwhile.
        server = stack.enter_context(closing(Gateway(args.model, state, ["--fit-device", "cpu"]))).wait()
        greedy = stack.enter_context(temporary_keys(server))("caller")
        loads = {name: partial(_beside, server, greedy, body, 1) for name, body in BODIES.items()}
        loads["8 requests of n=16"] = partial(_beside, server, greedy, BODIES["n=16"], 8)
        long_text = {"prompt": "a " * 500_000}
        loads["8 texts of 1 MB for /tokenize"] = partial(_beside, server, greedy, long_text, 8, "/tokenize")
        loads[f"{UNFINISHED:,} unfinished bodies"] = partial(_beside_unfinished, server, greedy)
        _short_chat(server)
        rounds: dict[str, list[dict]] = {name: [] for name in loads}
        for _ in range(args.rounds):
            for name, load in loads.items():
                until(lambda: not server.metric("vllm:num_requests_running"), 60)
                rounds[name].append({"idle": _short_chat(server)} | load())
    ratios = {name: statistics.median(one["chat"] / one["idle"] for one in own) for name, own in rounds.items()}
    write(args.out, conditions() | {"model": args.model, "median_ratios": ratios, "rounds": rounds})
    print(json.dumps(ratios, indent=1))


def _timed(call: Callable[[], object]) -> float:
    began = time.monotonic()
    call()
    return time.monotonic() - began


def _short_chat(server: Gateway) -> float:
    return _timed(lambda: server.choice("What is the capital of France?"))


def _beside(server: Gateway, greedy: Gateway, body: dict, copies: int, path: str = "/v1/chat/completions") -> dict:
    data, headers = json.dumps({"model": NAME} | body), {"Content-Type": "application/json"}
    with ThreadPoolExecutor(copies + 1) as pool:
        sent = [pool.submit(greedy.http.post, path, content=data, headers=headers) for _ in range(copies)]
        chat, health = pool.submit(lambda: time.sleep(0.1) or _short_chat(server)), []
        while not health or not all(one.done() for one in (*sent, chat)):
            health.append(_timed(lambda: server.http.get("/health").raise_for_status()))
            time.sleep(0.05)
    return {"chat": chat.result(), "slowest_health": max(health), "status": sent[0].result().status_code}


def _beside_unfinished(server: Gateway, greedy: Gateway) -> dict:
    head = f"POST /v1/completions HTTP/1.1\r\nHost: x\r\nx-api-key: {greedy.key}\r\nContent-Length: 9\r\n\r\n"
    with ExitStack() as stack:
        for _ in range(UNFINISHED):
            stack.enter_context(socket.create_connection(("127.0.0.1", server.port))).sendall(head.encode())
        time.sleep(1)
        return {"chat": _short_chat(server), "slowest_health": _timed(server.health)}


if __name__ == "__main__":
    main()
