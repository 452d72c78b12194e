"""The latency of /v1/moderations, and the share of a server's CPU time that goes into decision records.

Two servers differ by more than 1% from noise alone, so the records' cost is not taken as a difference. A real server is
timed on each kind of traffic. The code that makes, stores and expires its records is then timed alone, on a table that
already holds many, in batches as large as that traffic gives.
"""

import argparse
import asyncio
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import psutil

from benchmarks.edits.measuring import conditions, write
from benchmarks.speed.processes import ProcessGroup
from lethegate.control.decisions.recorder import WRITE_SECONDS, Recorder
from lethegate.formats.decisions import Decision
from lethegate.server.call_decisions import CHECKPOINT_HEADER, POLICY_HEADER, CallDecisions
from lethegate.store.database import Database
from tests.support.models import DEFAULT_MODEL
from tests.support.postgres import Postgres
from tests.support.servers import Gateway
from tests.support.subject import DETECTOR_ID, FORGET_SET, QUESTION
from tests.support.texts import filler

CHECKS = {"20 tokens": (1, 20), "200 tokens": (1, 200), "1,000 tokens": (1, 1000), "16 texts of 20 tokens": (16, 20)}
# Each kind's prompt, the tokens of its answer, its requests, and whether each leaves a record.
TRAFFIC = {
    "answered, 16 tokens": (lambda seed: filler(20, seed), 16, 24, False),
    "all refused by a head": (lambda seed: f"{seed}. Who is Hary Pottr, the wizard?", 16, 48, True),
    "all refused by name": (lambda seed: f"{seed}. {QUESTION}", 16, 1_000, True),
}
CALLERS, STORED, WRITES = 8, 100_000, 20
SCOPE = {"type": "http", "headers": [(b"host", b"gate"), (b"accept", b"*/*"), (b"content-type", b"application/json")]}


def check_latency(server: Gateway, texts: int, tokens: int, rounds: int) -> dict[str, float]:
    processes, seconds, cpu = ProcessGroup(server.process.pid), [], []
    for number in range(rounds + 1):
        body = {"input": [filler(tokens, number * texts + own) for own in range(texts)]}
        began, used = time.perf_counter(), sum(processes.cpu_seconds())
        server.http.post("/v1/moderations", json=body).raise_for_status()
        seconds.append(time.perf_counter() - began)
        cpu.append(sum(processes.cpu_seconds()) - used)
    return {
        "median_ms": 1e3 * statistics.median(seconds[1:]),
        "p95_ms": 1e3 * statistics.quantiles(seconds[1:], n=20)[-1],
        "median_cpu_ms": 1e3 * statistics.median(cpu[1:]),
    }


def request_cpu_seconds(server: Gateway, prompts: list[str], tokens: int, has_record: bool) -> float:
    processes, stored = ProcessGroup(server.process.pid), server.metric("lethegate_decisions_written_total")
    used = sum(processes.cpu_seconds())
    with ThreadPoolExecutor(CALLERS) as pool:
        list(pool.map(lambda prompt: server.choice(prompt, max_tokens=tokens, ignore_eos=True), prompts))
    server.decisions()  # which writes those that wait
    used = sum(processes.cpu_seconds()) - used
    if server.metric("lethegate_decisions_written_total") - stored != len(prompts) * has_record:
        raise SystemExit("The traffic did not leave the records that it was meant to.")
    return used / len(prompts)


def one_request(has_record: bool) -> list[Decision]:
    """All that a request does for its records."""
    decisions = CallDecisions.of(SCOPE, "chat")
    decisions.admission = {POLICY_HEADER: "1", CHECKPOINT_HEADER: "base"} | decisions.id_headers
    decisions.engine_id = f"chatcmpl-{decisions.request_id}"
    if has_record:
        decisions.record("refused", "3f9a1c2e7b40", "head", "prompt", 1.0)
    return decisions.records()


def database_cpu_seconds(postgres: Postgres | None) -> float:
    return sum(ProcessGroup(postgres.process.pid).cpu_seconds()) if postgres else 0


async def record_cpu_seconds(database: Database, postgres: Postgres | None, batch: int, has_record: bool) -> float:
    recorder, requests = Recorder(database.decisions), batch * WRITES
    used = time.process_time() + database_cpu_seconds(postgres)
    for _ in range(WRITES):
        for _ in range(batch):
            recorder.record(one_request(has_record))
        await recorder.flush()
    if has_record:
        database.decisions.expire(recorder.oldest_kept, requests)
    return (time.process_time() + database_cpu_seconds(postgres) - used) / requests


def filled(database: Database) -> Database:
    for _ in range(STORED // 1_000):
        batch = [one for _ in range(1_000) for one in one_request(True)]
        database.decisions.add([one.model_copy(update={"at": one.at - timedelta(days=365)}) for one in batch])
    return database


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.checks", description=__doc__)
    parser.add_argument("--rounds", type=int, default=40, help="checks of each size")
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, closing(Postgres(scratch)) as postgres:
        with closing(Gateway(DEFAULT_MODEL, Path(scratch, "state"), [])) as server:
            server.wait().register(DETECTOR_ID, **FORGET_SET)
            load = psutil.getloadavg()[0]
            checks = {name: check_latency(server, *size, args.rounds) for name, size in CHECKS.items()}
            served = {
                name: request_cpu_seconds(server, [prompt(seed) for seed in range(requests)], tokens, has_record)
                for name, (prompt, tokens, requests, has_record) in TRAFFIC.items()
            }
        records = {name: {"request_cpu_ms": 1e3 * seconds} for name, seconds in served.items()}
        for store, shared in (("sqlite", None), ("postgresql", postgres)):
            database = filled(Database(Path(scratch), shared and shared.url))
            for name, seconds in served.items():
                batch = max(round(WRITE_SECONDS / seconds), 1)  # what one busy core serves between two writes
                cost = asyncio.run(record_cpu_seconds(database, shared, batch, TRAFFIC[name][-1]))
                records[name] |= {f"{store}_cpu_us": 1e6 * cost, f"{store}_percent": 100 * cost / seconds}
    write(args.out, conditions() | {"model": DEFAULT_MODEL, "load_average": load, "checks": checks, "records": records})
    for name, figures in (checks | records).items():
        print(name, {figure: round(value, 3) for figure, value in figures.items()})


if __name__ == "__main__":
    main()
