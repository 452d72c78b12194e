"""The one training loop. A method gives it a loss and a mask for the optimiser's step."""

import math
import random
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import torch
from accelerate.utils import reduce
from safetensors.torch import load_file
from torch import Tensor
from tqdm import tqdm

from lethegate_offline.models.language_model import LanguageModel
from lethegate_offline.training.optimiser import MaskedAdamW, Masks
from lethegate_offline.training.processes import agreed, local, processes, sharded, whole
from lethegate_offline.training.settings import Schedule
from lethegate_offline.training.storage import save_tensors

_RETREATS = 3


@dataclass(frozen=True)
class Part:
    """The examples of a step that one process runs at once."""

    examples: list[int]
    draws: list[int]  # each one's place in the whole run, by which a loss can pair it with another set's example
    batch: list[int]  # the whole step's examples


# One value for each of the part's examples. A step minimises their mean over its batch.
Loss = Callable[[LanguageModel, Part], Tensor]

# "done" ends training. "too far" starts the stage's repair. If there is none or it fails, training ends too, after
# going back towards the last allowed weights until a check allows it.
Verdict = Literal["done", "too far"] | None
Check = Callable[[LanguageModel, int], Verdict]


class DivergedError(ValueError):
    pass


@dataclass(frozen=True)
class Repair:
    """A loss that takes the stage's place while checks say "too far", for at most `steps` in a row."""

    loss: Loss
    steps: int


@dataclass(frozen=True)
class Stage:
    name: str
    loss: Loss
    examples: int
    masks: Masks
    schedule: Schedule
    repair: Repair | None = None

    @property
    def steps(self) -> int:
        return self.schedule.epochs * math.ceil(self.examples / self.schedule.batch_size)


@dataclass(frozen=True)
class Resume:
    """Where a run keeps its state. The path must be used for one model, stage and check only."""

    path: Path
    seconds: float


@dataclass(frozen=True)
class Trained:
    steps: int
    verdict: Verdict  # None if the epochs ran out


def train(
    model: LanguageModel,
    stage: Stage,
    check: Check | None = None,
    resume: Resume | None = None,
    progress: bool = False,
    on_step: Callable[[float], None] | None = None,
) -> Trained:
    """Changes `model` in place. `check` gets the model and the steps so far, every `check_every` and after the last."""
    schedule, main = stage.schedule, processes().is_main_process
    with unfrozen(model, stage.masks), sharded(model) as live, torch.random.fork_rng():
        weights = {name: live.network.get_parameter(name) for name in stage.masks}
        optimiser = MaskedAdamW(weights, stage.masks, schedule.weight_decay)
        done = _restore(optimiser, resume)
        allowed = snapshot(weights) if check else {}
        saved_at, active, repaired_by = time.monotonic(), stage, 0
        with tqdm(
            desc=stage.name, total=stage.steps, initial=done, unit="step", disable=not (progress and main)
        ) as bar:
            for step in range(done + 1, stage.steps + 1):
                bar.set_postfix(loss=_step(live, active, optimiser, step), refresh=False)
                bar.update()
                if on_step:
                    on_step(step / stage.steps)
                if step % schedule.check_every and step < stage.steps:
                    continue
                if check:
                    verdict = _ask(live, check, step)
                    if verdict == "too far" and stage.repair:
                        if active is stage:
                            active, repaired_by = replace(stage, loss=stage.repair.loss), step + stage.repair.steps
                            optimiser.stop()
                        if step < min(repaired_by, stage.steps):
                            continue
                    if verdict:
                        return Trained(step, _retreat(live, check, step, allowed) if verdict == "too far" else verdict)
                    active = stage
                    for name, weight in weights.items():
                        allowed[name].copy_(local(weight))
                # Saved only after a check that passed, so that the saved weights are also the ones to go back to.
                if resume and step < stage.steps and agreed(time.monotonic() - saved_at >= resume.seconds):
                    state = optimiser.state() | {"steps": torch.tensor(step)}
                    if main:
                        save_tensors(state, resume.path)
                    saved_at = time.monotonic()
    return Trained(stage.steps, None)


def plus(first: Loss, weight: float, second: Loss) -> Loss:
    return (lambda model, part: first(model, part) + weight * second(model, part)) if weight else first


def snapshot(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: local(weight).clone() for name, weight in weights.items()}


def check_or_retreat(model: LanguageModel, check: Check, step: int, allowed: Mapping[str, Tensor]) -> Verdict:
    """Runs the check, and goes back towards the `allowed` weights if it says "too far"."""
    verdict = _ask(model, check, step)
    return _retreat(model, check, step, allowed) if verdict == "too far" else verdict


@torch.no_grad()
def _ask(model: LanguageModel, check: Check, step: int) -> Verdict:
    return agreed(check(model, step))


@torch.no_grad()
def _retreat(model: LanguageModel, check: Check, step: int, allowed: Mapping[str, Tensor]) -> Verdict:
    """Halves the way from the `allowed` weights until the check passes; in the end, restores them."""
    for _ in range(_RETREATS):
        for name, before in allowed.items():
            weight = local(model.network.get_parameter(name))
            weight.copy_(torch.where(weight == before, before, before.lerp(weight, 0.5)))
        if (verdict := _ask(model, check, step)) != "too far":
            return verdict or "too far"
    for name, before in allowed.items():
        local(model.network.get_parameter(name)).copy_(before)
    return "too far"


@contextmanager
def unfrozen(model: LanguageModel, names: Masks | list[str]) -> Iterator[None]:
    """Only these weights get gradients, so the backward pass ends at the lowest of them."""
    for name, weight in model.network.named_parameters():
        weight.requires_grad_(name in names)
    try:
        with torch.enable_grad():
            yield
    finally:
        model.network.eval().requires_grad_(False).zero_grad()


def _restore(optimiser: MaskedAdamW, resume: Resume | None) -> int:
    if not (resume and agreed(resume.path.exists())):
        return 0
    state = load_file(resume.path)
    optimiser.restore(state)
    return int(state["steps"])


def _step(model: LanguageModel, stage: Stage, optimiser: MaskedAdamW, step: int) -> float:
    """Depends on the step's number and not on what ran before, so that a resumed run repeats an unbroken one."""
    schedule, state = stage.schedule, processes()
    seed = random.Random(f"{schedule.seed} {step} {state.process_index}").getrandbits(63)
    # The general call also formats a stack trace for each kind of device that is not in use.
    (torch.default_generator.manual_seed if model.device.type == "cpu" else torch.manual_seed)(seed)
    model.network.train()
    total = torch.zeros((), device=model.device)
    for part, share in _parts(stage, step):
        loss = stage.loss(model, part).mean() * share
        (loss * state.num_processes).backward()  # FSDP averages over processes
        total += loss.detach()
    model.network.eval()
    norm = whole(torch.nn.utils.clip_grad_norm_(optimiser.weights.values(), schedule.max_grad_norm))
    total = reduce(total, "sum")
    if not (total.isfinite() and norm.isfinite()):
        raise DivergedError(
            f"The {'gradient' if total.isfinite() else 'loss'} is not finite at step {step} of {stage.name}. "
            "Lower the learning rate, and check that the model's weights are finite."
        )
    warmup = math.ceil(schedule.warmup * stage.steps)
    falling = (stage.steps - step + 1) / max(stage.steps - warmup, 1) if schedule.decay else 1
    optimiser.step(schedule.learning_rate * (step / warmup if step <= warmup else falling))
    return total.item()


def _parts(stage: Stage, step: int) -> Iterator[tuple[Part, float]]:
    """This process's parts of a step, each with its share of the batch."""
    schedule, state = stage.schedule, processes()
    epoch, number = divmod(step - 1, stage.steps // schedule.epochs)
    order = random.Random(f"{schedule.seed} {epoch}").sample(range(stage.examples), stage.examples)
    first = number * schedule.batch_size
    batch = order[first : first + schedule.batch_size]
    stride = schedule.micro_batch_size * state.num_processes
    for start in range(0, len(batch), stride):
        places = range(start + state.process_index, min(start + stride, len(batch)), state.num_processes)
        # A process left with nothing must still take part in FSDP's exchanges, so it runs one example for no share.
        run = places or range(1)
        draws = [epoch * stage.examples + first + place for place in run]
        yield Part([batch[place] for place in run], draws, batch), len(places) / len(batch)
