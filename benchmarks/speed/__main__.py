"""Engine throughput beside stock vLLM: `python -m benchmarks.speed SHAPE --out FILE`.

The engines stay loaded on one device and take turns on the same prompts. A ratio is stock's time over the other's.
"""

import argparse
import json
import multiprocessing
import os
import platform
import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

import torch
import vllm
from transformers import AutoTokenizer

from benchmarks.speed import contestant, overlap
from benchmarks.speed.shapes import CPU_TRAFFIC, GPU_TRAFFIC, SHAPES, Traffic
from lethegate.detectors.setup import DEFAULT_MODEL
from lethegate.server.cpu_defaults import cpu_variables

ON_GPU = torch.cuda.is_available()


class Remote:
    def __init__(self, gated: bool, options: dict[str, Any]) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self.process = context.Process(target=contestant.obey, args=(theirs, gated, options))
        self.process.start()
        theirs.close()

    def __call__(self, *order: Any) -> Any:
        self._pipe.send(order)
        return self._pipe.recv()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--detectors", type=int, nargs="+", default=[100, 1000])
    parser.add_argument("--kv-gib", type=int, default=14 if ON_GPU else 1, help="for each engine")
    parser.add_argument("--eager", action="store_true", help="also run eager vLLM, as gates built on hooks must")
    parser.add_argument("--tokenizer", default=DEFAULT_MODEL)
    args = parser.parse_args()
    os.environ.setdefault("VLLM_WORKER_MULTIPROC_METHOD", "spawn")
    os.environ.update({} if ON_GPU else cpu_variables(eager=True))
    with tempfile.TemporaryDirectory() as scratch:
        engines = _start(args, Path(scratch))
        try:
            _measure(args, engines, Path(scratch))
        finally:
            for engine in engines.values():
                if engine.process.is_alive():
                    engine("stop")


def _start(args: argparse.Namespace, scratch: Path) -> dict[str, Remote]:
    AutoTokenizer.from_pretrained(args.tokenizer).save_pretrained(scratch)
    (scratch / "config.json").write_text(json.dumps(SHAPES[args.shape]))
    options = {"model": str(scratch), "load_format": "dummy", "kv_cache_memory_bytes": args.kv_gib * 2**30}
    options |= {"gpu_memory_utilization": 0.2} if ON_GPU else {"dtype": "float32", "enforce_eager": True}

    def traced(name: str) -> dict[str, Any]:
        profiler = {"profiler": "torch", "torch_profiler_dir": str(scratch / name), "torch_profiler_with_stack": False}
        return options | ({"profiler_config": profiler} if ON_GPU else {})

    engines = {name: Remote(name == "gated", traced(name)) for name in ("stock", "gated")}
    return engines | ({"eager": Remote(False, options | {"enforce_eager": True})} if args.eager else {})


def _measure(args: argparse.Namespace, engines: dict[str, Remote], scratch: Path) -> None:
    result: dict[str, Any] = {
        "shape": args.shape,
        "device": torch.cuda.get_device_name() if ON_GPU else f"{os.cpu_count()} {platform.machine()} cores",
        "versions": {"vllm": vllm.__version__, "torch": torch.__version__},
        "rounds": args.rounds,
        "traffic": {},
    }
    for number, (name, traffic) in enumerate((GPU_TRAFFIC if ON_GPU else CPU_TRAFFIC).items()):
        result["traffic"][name] = figures = _compare(args, engines, traffic, seed=1000 * number)
        print(name, json.dumps(figures), flush=True)
        args.out.write_text(json.dumps(result, indent=1) + "\n")
    for detectors in args.detectors:
        engines["gated"]("prove", detectors)
    result["gate_triggered_afterwards"] = True
    if ON_GPU:
        engines["gated"]("enforce", args.detectors[0])
        for name in ("stock", "gated"):
            engines[name]("profile", Traffic(32, 16, 64))
            result[f"{name}_profile"] = overlap.summarise(scratch / name)
            print(name, result[f"{name}_profile"])
    args.out.write_text(json.dumps(result, indent=1) + "\n")


def _compare(args: argparse.Namespace, engines: dict[str, Remote], traffic: Traffic, seed: int) -> dict[str, Any]:
    turns = [("stock", "stock", 0), *((f"{count} detectors", "gated", count) for count in args.detectors)]
    turns += (
        [("eager", "eager", 0)] if "eager" in engines and traffic.requests == 32 and not traffic.temperature else []
    )
    seconds: dict[str, list[float]] = {label: [] for label, _, _ in turns}
    outputs = {}
    for round_ in range(-1, args.rounds):  # the first is a short warm-up
        for label, engine, detectors in turns[:: -1 if round_ % 2 else 1]:
            if detectors:
                engines[engine]("enforce", detectors)  # this also keeps the next turn from hitting this one's cache
            taken, outputs[label] = engines[engine](
                "run", replace(traffic, output=8) if round_ < 0 else traffic, seed + round_
            )
            seconds[label] += [taken] if round_ >= 0 else []
    stock = seconds.pop("stock")
    figures: dict[str, Any] = {"stock_tokens_per_second": round(traffic.requests * traffic.output / median(stock))}
    for label, own in seconds.items():
        ratios = [round(theirs / ours, 3) for theirs, ours in zip(stock, own, strict=True)]
        figures[label] = {"median": median(ratios), "range": [min(ratios), max(ratios)]}
        if traffic.requests == 1:
            figures[label]["same_tokens_as_stock"] = outputs[label] == outputs["stock"]
    return figures


if __name__ == "__main__":
    main()
