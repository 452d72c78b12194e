"""What the server, the scheduler and the workers tell each other."""

import json
from collections.abc import Collection
from dataclasses import asdict, astuple, dataclass, field
from typing import Any, Literal, NamedTuple

import torch
from safetensors.torch import load, save
from torch import Tensor

from sae_gate.buffers import Heads
from sae_gate.span import Columns

# Our entry in vLLM's `additional_config` and in a request's `extra_args`.
KEY = "lethegate"
# vLLM skips outputs for requests it does not know, so one with this id carries `SchedulerStats` past it.
STATS_ID = "lethegate-stats"


@dataclass(frozen=True)
class TapSettings:
    """Kept in `additional_config`, which vLLM hashes: a graph compiled without this tap is never reused."""

    layer: int
    span: int
    max_columns: int
    start_tokens: list[int]
    end_tokens: list[int]  # these spell nothing, so they are released without being scored
    gate: str = "span"  # or "aria"

    def write(self, vllm_config: Any) -> None:
        vllm_config.additional_config[KEY] = asdict(self)

    @staticmethod
    def read(vllm_config: Any) -> "TapSettings":
        return TapSettings(**vllm_config.additional_config[KEY])


class Audience(NamedTuple):
    """Whom a request is for, as far as the policy cares."""

    team: str | None  # empty for a caller with no team. None counts as every team.
    exempt: bool = False

    @staticmethod
    def of(team: str | None, exempt: bool) -> "Audience":
        """For a caller, whose `team` is None if they have none."""
        return Audience(team or "", exempt)

    def is_among(self, teams: Collection[str] | None) -> bool:
        """`teams` are a detector's, and None if it applies to all callers."""
        return teams is None or self.team is None or self.team in teams


STRICTEST = Audience(None)


class RequestTag(NamedTuple):
    """Stamped on each request by the server, over anything a client sent."""

    number: int
    epoch: int  # how many policies the workers had confirmed when the request was sent
    traced: bool = False  # send its residuals back, and do not stop it at a trigger
    tap_only: bool = False  # a traced request that wants nothing else: no verdict and no output
    team: str | None = None  # this and the next are its `Audience`
    exempt: bool = False

    def stamp(self, sampling_params: Any) -> None:
        sampling_params.extra_args = (sampling_params.extra_args or {}) | {KEY: list(self)}

    @staticmethod
    def read(sampling_params: Any) -> "RequestTag":
        return RequestTag(*(sampling_params.extra_args or {}).get(KEY, (-1, -1)))


Fault = Literal["unscored", "non_finite"]


@dataclass(frozen=True)
class Stop:
    """Why the gate ended a request: a trigger at `position`, or a fault."""

    detector: str | None = None
    position: int = 0
    fault: Fault | None = None
    margin: float | None = field(default=None, compare=False)  # the highest of any head that applied, in that step

    def encode(self) -> str:
        return json.dumps(astuple(self))

    @staticmethod
    def read(finish_reason: str | None, stop_reason: object) -> "Stop | None":
        # A client's stop string also lands in `stop_reason`, but never beside "abort".
        if finish_reason == "abort" and isinstance(stop_reason, str):
            return Stop(*json.loads(stop_reason))
        return None


@dataclass
class Verdict:
    """One step's outcome by request id. A request of that step which is not named here was scored clean."""

    stops: dict[str, Stop] = field(default_factory=dict)
    shadows: dict[str, list[str]] = field(default_factory=dict)
    waived: dict[str, tuple[list[str], float]] = field(default_factory=dict)  # detectors that fired, and the margin
    margins: dict[str, int] = field(default_factory=dict)  # MARGIN fields
    residuals: dict[str, tuple[int, bytes]] = field(default_factory=dict)  # as `Trace.chunks`
    seconds: float = 0  # that the worker's host spent in the gate


@dataclass
class Trace:
    """What a traced request's last output carries."""

    chunks: list[tuple[int, bytes]] = field(default_factory=list)  # each step's first position and its residuals
    trigger: Stop | None = None  # the first

    @staticmethod
    def chunk(first: int, hidden: Tensor) -> tuple[int, bytes]:
        return first, save({"hidden": hidden})

    def hidden(self) -> Tensor:
        """[tokens, width] in float32, from the first token that was not taken from the prefix cache."""
        parts: dict[int, Tensor] = {}
        for first, data in self.chunks:  # after a preemption, later chunks cover earlier ones again
            parts = {at: part[: first - at] for at, part in parts.items() if at < first} | {first: load(data)["hidden"]}
        return torch.cat(list(parts.values())).float()

    def attach(self, output: Any) -> None:
        output.kv_transfer_params = {KEY: (self.chunks, self.trigger and astuple(self.trigger))}

    @staticmethod
    def read(output: Any) -> "Trace":
        if not output.kv_transfer_params:
            raise RuntimeError("The engine ended a request before it had read the text.")
        chunks, trigger = output.kv_transfer_params[KEY]
        return Trace(chunks, Stop(*trigger) if trigger else None)


@dataclass
class SchedulerStats:
    """What the scheduler has to tell the server since it last did."""

    shadows: list[tuple[int, list[str]]] = field(default_factory=list)  # tag numbers, with detectors that fired
    waived: list[tuple[int, list[str], float]] = field(default_factory=list)  # the same, with the margin
    margins: list[float] = field(default_factory=list)  # of the requests that ended
    steps: int = 0
    seconds: float = 0


@dataclass(frozen=True)
class PolicyUpdate:
    """The columns that workers lack, and all heads."""

    indices: Tensor
    columns: Columns
    heads: Heads
    column_count: int
    detectors: list[str]  # each head's detector key
    teams: dict[str, list[str]] = field(default_factory=dict)  # of each detector that is not for all callers

    def encode(self) -> tuple[bytes, int, list[str], dict[str, list[str]]]:
        tensors = {"indices": self.indices}
        tensors |= {f"columns.{name}": tensor.contiguous() for name, tensor in vars(self.columns).items()}
        tensors |= {f"heads.{name}": tensor for name, tensor in vars(self.heads).items()}
        return save(tensors), self.column_count, self.detectors, self.teams

    @staticmethod
    def decode(data: bytes, column_count: int, detectors: list[str], teams: dict[str, list[str]]) -> "PolicyUpdate":
        tensors = load(data)
        columns = Columns(*(tensors[f"columns.{name}"] for name in Columns.__dataclass_fields__))
        heads = Heads(*(tensors[f"heads.{name}"] for name in Heads.__dataclass_fields__))
        return PolicyUpdate(tensors["indices"], columns, heads, column_count, detectors, teams)
