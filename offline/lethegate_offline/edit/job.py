"""One edit in progress: what a method can read, and how it trains."""

import math
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from pydantic import BaseModel, JsonValue
from torch import Tensor
from tqdm import tqdm

from lethegate_offline.edit.data import Sets
from lethegate_offline.edit.methods.base import EditSettings, Retaining
from lethegate_offline.edit.monitor import CheckScores, Monitor
from lethegate_offline.models.language_model import LanguageModel
from lethegate_offline.models.source import Source
from lethegate_offline.training.loop import Loss, Repair, Resume, Stage, Trained, Verdict, plus, train
from lethegate_offline.training.memory import count_weights
from lethegate_offline.training.optimiser import Masks
from lethegate_offline.training.processes import agreed, processes
from lethegate_offline.training.settings import Schedule, Stepping
from lethegate_offline.training.storage import cached, key_of

_DEFAULT_EPOCHS, _FEWEST_DEFAULT_STEPS = 10, 40
_ENDINGS = {"done": "forget target", "too far": "utility floor", None: "last step"}

Observer = Callable[[LanguageModel, int], None]


class StageOutcome(BaseModel):
    name: str
    steps: int
    ended_at: str


class Outcome(BaseModel):
    """A manifest's `results`. CheckScores are those of the checked examples."""

    before: CheckScores
    after: CheckScores
    utility: float
    utility_is_held_out: bool  # otherwise it was measured on the retain set itself, and flatters the edit
    reached_target: bool
    share_of_weights_changed: float
    share_of_matrices_changed: float  # of the layers' projections
    learning_rate: float
    stages: list[StageOutcome]
    details: dict[str, JsonValue]  # the method's own


@dataclass(frozen=True)
class Files:
    """Where an edit of a folder keeps things. An edit in memory has none."""

    model_key: str  # identifies the weights and their precision
    run_key: str  # and the data and settings as well
    cache: Path
    lasting_cache: Path  # gets nothing that depends on an example
    states: Path
    save_every: float
    checkpoint: Path


def key_of_model(source: Source, autocast: bool) -> str:
    return key_of(source.weights_sha256, source.config.to_diff_dict(), autocast)


class Job:
    def __init__(
        self,
        model: LanguageModel,
        sets: Sets,
        settings: EditSettings,
        files: Files | None = None,
        observe: Observer | None = None,
        progress: bool = False,
        origin: Source | None = None,
        on_step: Callable[[float], None] | None = None,
        ancestor: Source | None = None,
    ) -> None:
        self.model, self.sets, self.settings, self.files = model, sets, settings, files
        self.progress = progress and processes().is_main_process
        self.ancestor = ancestor
        self.details: dict[str, JsonValue] = {}
        self.originals: dict[str, Tensor] = {}  # of every weight that has been trained, on the CPU
        self._origin, self._observe, self._stages = origin, observe, list[StageOutcome]()
        self._monitor, self._on_step = Monitor(model, sets, settings), on_step
        steps_in_epoch = math.ceil(len(sets.forget) / settings.batch_size)
        self.epochs = settings.epochs or max(_DEFAULT_EPOCHS, math.ceil(_FEWEST_DEFAULT_STEPS / steps_in_epoch))
        self.learning_rate = settings.learning_rate or agreed(settings.relative_rate * _weight_size(model))

    def load_origin(self) -> LanguageModel:
        """The model before its first erasure. Call this before any step: it may be the model that is being edited."""
        return self._origin.load(self.model.device, self.model.autocast) if self._origin else self.model

    def train(
        self,
        name: str,
        loss: Loss,
        masks: Masks | None = None,
        epochs: int | None = None,
        allowance: float | None = 1,
        repair: Repair | None = None,
    ) -> Verdict:
        """One stage over the forget set, with a new optimiser. With no `allowance` of utility, nothing is checked.

        Without `masks`, every weight that the method may edit takes full steps.
        """
        masks = dict.fromkeys(self.settings.edited_weights(self.model)) if masks is None else masks
        for weight in masks.keys() - self.originals.keys():
            self.originals[weight] = self.model.network.get_parameter(weight).detach().to("cpu", copy=True)
        stepping = self.settings.model_dump(include=set(Stepping.model_fields))
        schedule = Schedule(learning_rate=self.learning_rate, epochs=epochs or self.epochs, **stepping)
        files, resume = self.files, None
        if files:
            resume = Resume(files.states / f"state-{key_of(files.run_key, name)}.safetensors", files.save_every)
        stage = Stage(name, loss, len(self.sets.forget), masks, schedule, repair)
        check = None if allowance is None else partial(self.check, allowance=allowance)
        trained = train(self.model, stage, check, resume, self.progress, self._on_step)
        self.record(name, trained)
        return trained.verdict

    def train_retaining(
        self, name: str, settings: Retaining, forget: Loss, retain: Loss, masks: Masks | None = None
    ) -> None:
        """A stage with a retain term, which can win back the utility that it loses."""
        repair = Repair(retain, settings.repair_steps) if settings.retain_weight else None
        self.train(name, plus(forget, settings.retain_weight, retain), masks, repair=repair)

    def check(self, model: LanguageModel, step: int, allowance: float = 1) -> Verdict:
        scores, start = self._monitor.measure(model), self._monitor.start
        self.say(f"step {step}: forget {scores.forget / start.forget:.1%}, utility {scores.utility(start):.1%}")
        if self._observe:
            self._observe(model, sum(stage.steps for stage in self._stages) + step)
        return self._monitor.verdict(model, scores, allowance)

    def meets_target(self) -> bool:
        return agreed(self._monitor.verdict(self.model, self._monitor.measure(self.model), allowance=1) == "done")

    def record(self, name: str, trained: Trained) -> None:
        self._stages.append(StageOutcome(name=name, steps=trained.steps, ended_at=_ENDINGS[trained.verdict]))

    def skip(self, name: str, reason: str) -> None:
        self.say(f"{name}: skipped, as {reason}")
        self._stages.append(StageOutcome(name=name, steps=0, ended_at=f"skipped, as {reason}"))

    def cached(
        self, name: str, inputs: Iterable[object], compute: Callable[[], dict[str, Tensor]]
    ) -> dict[str, Tensor]:
        """For what depends on the unedited model and on `inputs` alone."""
        if not self.files:
            return compute()
        return cached(self.files.cache / f"{name}-{key_of(self.files.model_key, *inputs)}.safetensors", compute)

    def cached_of_origin(
        self, name: str, inputs: Iterable[object], compute: Callable[[LanguageModel], dict[str, Tensor]]
    ) -> dict[str, Tensor]:
        """For what depends on `load_origin` and on built-in `inputs` alone, and so serves every later edit."""
        path = None
        if self.files:
            key = key_of_model(self._origin, self.model.autocast) if self._origin else self.files.model_key
            path = self.files.lasting_cache / f"{name}-{key_of(key, *inputs)}.safetensors"
        return cached(path, lambda: compute(self.load_origin()))

    def say(self, text: str) -> None:
        if self.progress:
            tqdm.write(text, file=sys.stderr)

    def outcome(self) -> Outcome:
        model, start, after = self.model, self._monitor.start, self._monitor.measure(self.model)
        changed = {
            name: int((model.network.get_parameter(name).cpu() != original).sum())
            for name, original in self.originals.items()
        }
        matrices = _matrices(model)
        return Outcome(
            before=start,
            after=after,
            utility=after.utility(start),
            utility_is_held_out=self.sets.check_retain[0] not in self.sets.retain,
            reached_target=self._monitor.has_forgotten(model, after),
            share_of_weights_changed=sum(changed.values()) / count_weights(model),
            share_of_matrices_changed=sum(bool(changed.get(name)) for name in matrices) / len(matrices),
            learning_rate=self.learning_rate,
            stages=self._stages,
            details=self.details,
        )


def _matrices(model: LanguageModel) -> list[str]:
    return model.weight_names((0, len(model.layers) - 1), "_proj.weight")


def _weight_size(model: LanguageModel) -> float:
    names = _matrices(model)
    norm = torch.nn.utils.get_total_norm([model.network.get_parameter(name) for name in names])
    return norm.item() / math.sqrt(count_weights(model, names))
