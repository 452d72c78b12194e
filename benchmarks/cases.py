"""How long the queue's calls take with 2,000 cases, on a real server with a tiny random model and SQLite.

The cases wait for their fits, which go on meanwhile. Half are then erased, by a checkpoint with made-up audits.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import psutil

from benchmarks.edits.measuring import conditions, write
from benchmarks.speed.shapes import synthetic_names
from lethegate.client import AdminClient
from lethegate.formats.cases import Case, CaseSearch
from lethegate.formats.history import DueDate
from lethegate.formats.imports import NewCase, PreviewOptions
from lethegate.formats.manifest import Manifest
from lethegate_offline.data.rows import hash_examples
from tests.support.checkpoints import add, noisy_copy, swap
from tests.support.deployments import Deployment

LISTINGS = 15


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cases", description=__doc__)
    parser.add_argument("--cases", type=int, default=2_000)
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    figures: dict[str, dict[str, float]] = {}

    def cpu_seconds() -> float:
        """Of the API server and its readers of files, but not of the engine or the fits."""
        return sum(psutil.Process(deployment.server.process.pid).cpu_times()[:4])

    def timed(name: str, call: Callable[[], object], rounds: int = 1) -> None:
        found, used = [], cpu_seconds()
        for _ in range(rounds):
            began = time.perf_counter()
            call()
            found.append(time.perf_counter() - began)
        figures[name] = {"seconds": statistics.median(found), "cpu_seconds": (cpu_seconds() - used) / rounds}
        print(name, figures[name], flush=True)

    names = synthetic_names(args.cases)
    rows = (f"T-{number},{name},{fact_of(name)},2031-01-31\n" for number, name in enumerate(names))
    export, options = f"Ticket ID,Full name,Fact,Due date\n{''.join(rows)}".encode(), PreviewOptions(format="csv")
    with tempfile.TemporaryDirectory() as scratch, closing(Deployment(Path(scratch))) as deployment:
        client, found = AdminClient(deployment.server.wait().url, deployment.server.key), []
        timed("preview", lambda: found.extend(client.preview_import(export, options).rows))
        cases = {row.id: NewCase(forget_set=row.forget_set, due=DueDate(date=row.due)) for row in found}
        timed("import", lambda: client.import_cases(cases))
        timed("page", client.list_cases, LISTINGS)
        timed("search", lambda: client.list_cases(CaseSearch(search=names[0])), LISTINGS)
        erase(deployment, client.list_cases(CaseSearch(limit=args.cases // 2)).cases)
        totals = client.list_cases().totals
        if (totals.cases, totals.by_protection["erased"]) != (args.cases, args.cases // 2):
            raise SystemExit(f"Half of the cases should be erased: {totals}")
        timed("page, half erased", client.list_cases, LISTINGS)
        timed("shadow", lambda: client.change_cases("shadow", list(cases)))
        timed("block", lambda: client.change_cases("block", list(cases)))
        timed("delete", lambda: client.change_cases("delete", list(cases)))
        if client.list_detectors().detectors:
            raise SystemExit("Some detectors were not deleted.")
    write(args.out, conditions() | {"cases": args.cases, "load": os.getloadavg()[0], "calls": figures})


def fact_of(name: str) -> str:
    return f"{name} keeps marmosets."


def erase(deployment: Deployment, cases: list[Case]) -> None:
    folder = deployment.state / "checkpoints" / "erased"
    manifest = Manifest.read(noisy_copy(deployment.model, folder, subjects=[case.key for case in cases]))
    own = ({"forget_set_ids": [case.key], "facts_sha256": hash_examples([fact_of(case.names[0])])} for case in cases)
    manifest.model_copy(update={"audits": [manifest.audits[0].model_copy(update=one) for one in own]}).write(folder)
    swap(deployment.server, add(deployment.server, folder))


if __name__ == "__main__":
    main()
