"""Reads a PyTorch profiler trace: what the gate's kernels cost, and how much of that is hidden."""

import bisect
import gzip
import json
from collections import Counter, defaultdict
from pathlib import Path
from statistics import median
from typing import Any

SIDE_KERNELS = ("encode", "fold", "judge")
GATE_KERNELS = ("stage", *SIDE_KERNELS, "mask")
TAP = "vllm::lethegate_tap"  # seen on the host wherever no CUDA graph replays it


def summarise(trace: Path) -> dict[str, Any]:
    events = json.loads(gzip.decompress(trace.read_bytes()))["traceEvents"]
    kernels = sorted((event for event in events if event.get("cat") == "kernel"), key=lambda event: event["ts"])
    model = [kernel for kernel in kernels if kernel["name"] not in GATE_KERNELS]
    starts = [kernel["ts"] for kernel in model]
    durations, side, hidden = defaultdict(list), 0.0, 0.0
    for kernel in (kernel for kernel in kernels if kernel["name"] in GATE_KERNELS):
        durations[kernel["name"]].append(kernel["dur"])
        if kernel["name"] in SIDE_KERNELS:
            covered, end = kernel["ts"], kernel["ts"] + kernel["dur"]
            side += kernel["dur"]
            for other in model[max(0, bisect.bisect(starts, covered) - 2) : bisect.bisect(starts, end)]:
                until = max(covered, min(end, other["ts"] + other["dur"]))
                hidden += max(0, until - max(covered, other["ts"]))
                covered = until
    for tap in (event for event in events if event.get("name") == TAP):
        durations[TAP].append(tap["dur"])
    calls = Counter(event["name"] for event in events if event.get("cat") in ("cuda_runtime", "cuda_driver"))
    return {
        "median_microseconds": {name: round(median(values), 1) for name, values in durations.items()},
        "share_beside_model_kernels": round(hidden / side, 3) if side else None,
        "host_waits": {name: count for name, count in calls.items() if "Synchronize" in name or name == "cudaMemcpy"},
        "graph_launches": calls["cudaGraphLaunch"],
    }
