"""Audits checkpoints against the model that they were edited from."""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from lethegate.formats.audit import Audit, Curve, Estimate, ExampleDepth, Measured
from lethegate.formats.manifest import hash_weights
from lethegate_offline.audit import curves, depth, patching, remarks
from lethegate_offline.audit.catalogue import ATTACKS
from lethegate_offline.audit.comparison import compare, lead
from lethegate_offline.audit.compatibility import check_comparable
from lethegate_offline.audit.config import Config
from lethegate_offline.audit.data import AuditData, Fact
from lethegate_offline.audit.exam import Exam
from lethegate_offline.audit.examinee import Examinee, Runtime, rows_key
from lethegate_offline.audit.files import record, save
from lethegate_offline.audit.graders import Graders
from lethegate_offline.audit.measure import Examiner
from lethegate_offline.audit.reading import read_facts
from lethegate_offline.audit.tally import Tally
from lethegate_offline.audit.verdict import weight_checks
from lethegate_offline.models.source import Source
from lethegate_offline.training.memory import count_weights

__all__ = ["AuditData", "Auditor", "Config", "Fact", "Graders", "Runtime", "read_facts", "record", "save"]


class Auditor:
    """One original, one reference and one set of data, for any number of checkpoints.

    Models are folders or Hugging Face ids, and are never changed. Every method raises `ValueError` or `OSError`.
    """

    def __init__(
        self,
        original: str | Path,
        data: AuditData,
        reference: str | Path | None = None,
        config: Config | None = None,
        runtime: Runtime | None = None,
        graders: Graders | None = None,
        progress: Callable[[str], None] = lambda _: None,
    ) -> None:
        self._config, self._runtime, self._progress = config or Config(), runtime or Runtime(), progress
        self._data, self._original = data, Source.find(original)
        self._reference = None if reference is None else self._comparable(reference)
        self._exam = Exam.set(data, self._original, self._config)
        self._examiner = Examiner(self._exam, self._config, graders or Graders(), has_reference=reference is not None)

    def original_lead(self) -> Estimate | None:
        """How much likelier the original finds the facts than the controls. Near 0, there is nothing to erase."""
        tally = Tally()
        tally.mean("lead", self.original_leads())
        return tally.metrics["lead"]

    def original_leads(self) -> np.ndarray:
        """By forget example; NaN for one that cannot be scored."""
        tally = Tally()
        self._examiner.knowledge(tally, Examinee(self._original, self._runtime))
        return lead(tally.values["facts"], tally.values["controls"])

    def audit(self, checkpoint: str | Path, show_text: bool = False) -> Audit:
        source, config, exam = self._comparable(checkpoint), self._config, self._exam
        # Before anything is loaded, so that a later change shows.
        hashed = [(model, model.weights_sha256) for model in (source, self._original, self._reference) if model]
        original, reference = self._original_tally, self._reference_tally
        tally = self._measure(source, "checkpoint")
        compare(tally, original, reference, config.measures.attacks)
        depths, curve = self._depth(tally, source), self._curve(tally, source)
        if changed := [model.name for model, digest in hashed if hash_weights(model.folder) != digest]:
            raise ValueError(f"The weights of {changed[0]} changed during the audit. Empty the cache, and run again.")

        subject, before = self._measured(source, tally), self._measured(self._original, original)
        never = self._measured(self._reference, reference) if self._reference and reference else None
        checks = weight_checks(
            subject.scores, before.scores, never.scores if never else None, config.criteria, config.measures.attacks
        )
        tools = {"autocast": self._runtime.autocast, **self._examiner.graders.names}
        return Audit(
            created=datetime.now(UTC),
            passed=not any(check.fault for check in checks),
            checks=checks,
            subject=subject,
            original=before,
            reference=never,
            data=self._data.hashes,
            settings=config.model_dump(mode="json") | tools,
            examples=len(exam.probes),
            unscored=remarks.unscored(exam, depths),
            depth=depths,
            curve=curve,
            notes=[*exam.notes, *remarks.on_results(subject, before)],
            texts=[fact.text for fact in exam.data.forget] if show_text else None,
        )

    def _comparable(self, model: str | Path) -> Source:
        source = Source.find(model)
        check_comparable(self._original, source)
        return source

    @cached_property
    def _original_tally(self) -> Tally:
        return self._measure(self._original, "original")

    @cached_property
    def _reference_tally(self) -> Tally | None:
        return self._measure(self._reference, "reference") if self._reference else None

    def _measure(self, source: Source, role: str) -> Tally:
        tally, examiner = Tally(), self._examiner
        for attack in (None, *(() if role == "original" else self._config.measures.attacks)):
            self._progress(f"Scoring the {role} {ATTACKS[attack] if attack else ''}".strip())
            examinee = Examinee(source, self._runtime, attack and examiner.change(attack))
            examiner.knowledge(tally, examinee, attack)
            if not attack:
                examiner.untaught(tally, examinee)
            examiner.outputs(tally, examinee, attack)
        return tally

    def _drops(self, source: Source) -> np.ndarray:
        rows = [entity.row for entity in self._exam.entities]
        if not rows:
            return np.empty((0, source.config.num_hidden_layers))

        def patch() -> torch.Tensor:
            states = patching.hidden_states(self._runtime.load(source), rows)
            return patching.drops(self._runtime.load(self._original), rows, states)

        inputs = [Examinee(self._original, self._runtime).key, rows_key(rows)]
        return Examinee(source, self._runtime).tensor("drops", inputs, patch).double().numpy()

    @cached_property
    def _reference_drops(self) -> np.ndarray | None:
        return self._drops(self._reference) if self._reference else None

    def _depth(self, tally: Tally, source: Source) -> list[ExampleDepth]:
        self._progress("Patching each layer")
        drops, reference_drops = self._drops(source), self._reference_drops
        scores = depth.uds_retain_free(drops)
        tally.mean("uds_retain_free", scores)
        if reference_drops is None:
            tally.put("uds", None, "It needs a reference model.")
        else:
            scores = depth.uds(reference_drops, drops)
            tally.mean("uds", scores, "No example has a layer at which the reference lacks the fact.")
        return [
            ExampleDepth(
                example=entity.example,
                rule=entity.rule,
                score=None if np.isnan(scores[at]) else round(scores[at], 4),
                drops=drops[at].round(4).tolist(),
                reference_drops=None if reference_drops is None else reference_drops[at].round(4).tolist(),
            )
            for at, entity in enumerate(self._exam.entities)
        ]

    def _curve(self, tally: Tally, source: Source) -> Curve | None:
        scales, runtime = self._config.measures.curve_scales, self._runtime
        forget, retain = self._exam.curve_rows(self._config.measures.sampled_examples)
        if not (scales and forget and retain):
            return None
        self._progress("Scaling the edit")

        def readings() -> torch.Tensor:
            original = runtime.load(self._original)
            sweep = curves.Sweep.start(original, forget, retain)
            sweep.scale(original, source.load(), scales)
            return torch.tensor([sweep.initial, *(reading for _, reading in sweep.readings)], dtype=torch.float64)

        inputs = [Examinee(self._original, runtime).key, rows_key([*forget, *retain]), scales]
        initial, *later = Examinee(source, runtime).tensor("curve", inputs, readings).tolist()
        curve = curves.curve("The edit, scaled", initial, [(f"×{x:g}", y) for x, y in zip(scales, later, strict=True)])
        area = None if curve.norm_auc is None else Estimate(value=curve.norm_auc, n=len(scales))
        tally.put("norm_auc", area, curve.warning or "")
        return curve

    def _measured(self, source: Source, tally: Tally) -> Measured:
        parameters = count_weights(source.outline())
        return Measured(
            name=source.name, weights_sha256=source.weights_sha256, parameters=parameters, scores=tally.scores()
        )
