"""The fused path alone, beside its twin and the GPU's memory bandwidth: `python -m benchmarks.speed.kernel`."""

import json
from functools import partial
from typing import Any

import torch
from triton.testing import do_bench

from benchmarks.speed.shapes import synthetic_rules
from lethegate.engine.placement import Placement
from sae_gate import twin
from sae_gate.buffers import Buffers, Step
from sae_gate.fused import Fused

REQUESTS = 256
# do_bench clears the L2 cache before each run, as the model's weights would.
milliseconds = partial(do_bench, warmup=5, rep=30, return_mode="median")


def measure(buffers: Buffers, rows: int, each: int, bytes_per_millisecond: float) -> dict[str, Any]:
    weight, tokens = buffers.columns.weight, rows * each
    numbers = torch.arange(REQUESTS + 1, dtype=torch.int32, device="cuda")
    ids = torch.full((tokens,), 5, dtype=torch.int32, device="cuda")
    step = Step(numbers.clamp(max=rows) * each, numbers[:-1] + each, numbers[:-1], ids)
    hidden, fused = torch.randn(tokens, weight.shape[1], dtype=weight.dtype, device="cuda"), Fused(buffers, tokens)

    def launch() -> None:
        fused.stage(hidden, step)
        fused.score(tokens, step)

    launch()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        launch()
    ours, theirs = milliseconds(graph.replay), milliseconds(lambda: twin.score(hidden, step, buffers))
    floor = weight[: buffers.column_count].nbytes / bytes_per_millisecond
    return {
        "microseconds": round(1000 * ours, 1),
        "times_twin": round(theirs / ours, 1),
        "of_bandwidth": round(floor / ours, 2),
    }


def main() -> None:
    source = torch.randn(2**28, device="cuda")
    bandwidth = 2 * source.nbytes / milliseconds(partial(torch.empty_like(source).copy_, source))
    print(json.dumps({"device": torch.cuda.get_device_name(), "terabytes_per_second": round(bandwidth / 1e9, 2)}))
    for width in (1536, 4096):
        for detectors in (100, 1000):
            _, update = Placement(40_960).moved_to(synthetic_rules(torch.randn(256, width), detectors))
            sizes = {"width": width, "span": 32, "max_columns": 40_960, "max_requests": REQUESTS}
            buffers = Buffers(**sizes, start_tokens=[1], dtype=torch.bfloat16, device=torch.device("cuda"))
            buffers.install(update.places, update.columns, update.heads, update.column_count)
            for rows, each in ((1, 1), (32, 1), (256, 1), (1, 2048)):
                case = {"width": width, "detectors": detectors, "requests": rows, "tokens_each": each}
                print(json.dumps(case | measure(buffers, rows, each, bandwidth)), flush=True)


if __name__ == "__main__":
    main()
