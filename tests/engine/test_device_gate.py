"""The gate that serves on this device. On a GPU it is replayed from a CUDA graph, and must not make the host wait."""

from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
import torch

from lethegate.formats.fit import Head
from lethegate.vllm_backend.messages import Audience, Stop, TapSettings
from lethegate.vllm_backend.placement import Placement, Rule
from lethegate.vllm_backend.worker.gate import HostBatch
from lethegate.vllm_backend.worker.gated_worker import gate_class
from sae_gate.buffers import Step, read_margin
from sae_gate.span import Columns

ON_GPU = torch.cuda.is_available()
DEVICE, WIDTH = torch.device("cuda" if ON_GPU else "cpu"), 64
SETTINGS = TapSettings(layer=0, span=4, max_columns=8, start_tokens=[1], end_tokens=[2])


def reading(coordinate):
    columns = Columns(torch.eye(WIDTH)[[coordinate]], torch.zeros(1), torch.full((1,), 0.5), torch.zeros(1).bool())
    return Rule(f"reads {coordinate}", Head(columns, torch.arange(1), torch.ones(1), 0), 0.75, blocks=True)


def captured(forward):
    forward()
    if not ON_GPU:
        return forward
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        forward()
    return graph.replay


@contextmanager
def no_host_waits():
    if not ON_GPU:
        yield
        return
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")
    torch.cuda.synchronize()


@pytest.mark.parametrize("kind", ["span", "aria"])
def test_a_decode_step_obeys_policies_installed_after_it_was_captured(kind):
    settings = replace(SETTINGS, gate=kind)
    step = Step(*(torch.tensor(v, dtype=torch.int32, device=DEVICE) for v in ([0, 1, 2], [6, 9], [1, 0], [5, 5])))
    gate, hidden = gate_class(DEVICE, settings)(settings, step, WIDTH), torch.eye(WIDTH, device=DEVICE)[[10, 11]]

    def forward():
        stream = hidden.clone()
        gate.score(stream, overlap=True)
        stream.zero_()  # as later layers would
        gate.join()

    replay, placement = captured(forward), Placement(8, prefix=kind == "aria")
    fresh = torch.tensor([[0, 1], [8, 5]], device=DEVICE)
    for coordinates, stops in [([3], {}), ([3, 11], {"b": Stop("reads 11", 8)}), ([10], {"a": Stop("reads 10", 5)})]:
        placement, update = placement.moved_to([reading(coordinate) for coordinate in coordinates])
        gate.install(update)
        logits = torch.arange(9.0, device=DEVICE).repeat(2, 1)
        with no_host_waits():
            gate.begin(HostBatch(["a", "b"], np.arange(3), np.array([6, 9])), fresh)
            replay()
            read = gate.end()
            gate.mask(logits)
        verdict = read()
        assert verdict.stops == stops
        assert [read_margin(verdict.margins[row]) for row in "ab"] == [0.25 if row in stops else -0.75 for row in "ab"]
        assert logits.argmax(1).tolist() == [2 if row in stops else 8 for row in "ab"]


def test_waivers_follow_requests_between_rows_without_a_new_capture():
    step = Step(*(torch.tensor(v, dtype=torch.int32, device=DEVICE) for v in ([0, 1, 2], [6, 6], [1, 0], [5, 5])))
    gate, hidden = gate_class(DEVICE, SETTINGS)(SETTINGS, step, WIDTH), torch.eye(WIDTH, device=DEVICE)[[10, 10]]

    def forward():
        gate.score(hidden, overlap=True)
        gate.join()

    replay, fresh = captured(forward), torch.tensor([[0, 1], [5, 5]], device=DEVICE)

    def stopped(*rows):
        with no_host_waits():
            gate.begin(HostBatch(rows, np.arange(3), np.array([6, 6])), fresh)
            replay()
            read = gate.end()
        verdict = read()
        assert verdict.waived == {row: (["reads 10"], 0.25) for row in rows if row not in verdict.stops}
        return list(verdict.stops)

    def install(teams):
        gate.install(Placement(8).moved_to([replace(reading(10), teams=teams)])[1])

    for name, audience in {"sales": Audience("sales"), "none": Audience(""), "legal": Audience("sales", True)}.items():
        gate.waivers.add(name, audience)
    install(["sales"])
    assert stopped("sales", "legal") == stopped("legal", "sales") == stopped("none", "sales") == ["sales"]
    assert stopped("unknown", "none") == ["unknown"]
    install(None)
    assert stopped("unknown", "none") == ["unknown", "none"] and stopped("legal", "none") == ["none"]
    gate.waivers.drop("legal")
    assert stopped("legal", "none") == ["legal", "none"]
