"""Runs a function in a process of its own, to read its CPU time and peak memory, and keeps what it returns."""

import json
import multiprocessing
import platform
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

Record = dict[str, Any]


def once(record: Path, function: Callable[..., Record], *arguments: object) -> Record:
    """A stopped benchmark goes on from the records that it has."""
    if not record.exists():
        # Forking saves the imports, and is safe because this process never computes.
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            result = pool.submit(_measured, function, *arguments).result()
        write(record, result)
        print(record.stem, json.dumps(result), flush=True)
    return json.loads(record.read_text())


def write(path: Path, record: Record) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    rounded = json.loads(json.dumps(record), parse_float=lambda text: float(f"{float(text):.4g}"))
    path.write_text(json.dumps(rounded, indent=1) + "\n")


def conditions() -> Record:
    libraries = {name: version(name) for name in ("torch", "transformers")}
    return {"machine": platform.machine(), "cpu": torch.cpu.get_capabilities()["cpu_name"], **libraries}


def _measured(function: Callable[..., Record], *arguments: object) -> Record:
    torch.set_num_threads(1)
    result = function(*arguments)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return result | {"cpu_seconds": time.process_time(), "peak_memory_gb": peak / 1e9}
