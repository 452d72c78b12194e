"""Audits checkpoints against the model that they were edited from."""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from lethegate.formats.audit import Audit, Estimate, Measured
from lethegate.formats.manifest import hash_weights
from lethegate_offline.audit import notes
from lethegate_offline.audit.attacks import ATTACKS, Attack
from lethegate_offline.audit.attacks.quantisation import quantise
from lethegate_offline.audit.attacks.relearning import relearning
from lethegate_offline.audit.audited_model import AuditedModel, Change, Runtime
from lethegate_offline.audit.config import Config
from lethegate_offline.audit.data import AuditData, Fact
from lethegate_offline.audit.eval_set import EvalSet
from lethegate_offline.audit.metric_collector import MetricCollector
from lethegate_offline.audit.metrics.context import Comparison, Measurement, Role, ScoredModel
from lethegate_offline.audit.metrics.graders import Graders
from lethegate_offline.audit.metrics.knowledge import probe_scores
from lethegate_offline.audit.metrics.remaining import lead
from lethegate_offline.audit.metrics.table import METRICS
from lethegate_offline.audit.metrics.uds import told_of_anybody
from lethegate_offline.audit.reading import read_facts
from lethegate_offline.audit.report.files import record, save
from lethegate_offline.audit.verdict import lacks_a_depth_reference, weight_checks
from lethegate_offline.models.compatibility import check_comparable
from lethegate_offline.models.source import Source
from lethegate_offline.training.memory import count_weights

__all__ = ["AuditData", "Auditor", "Config", "Fact", "Graders", "Runtime", "read_facts", "record", "save"]


class Auditor:
    """One original, one reference and one set of data, for any number of checkpoints.

    An `ancestor` is the model that the original was fine-tuned from, which gives UDS a reference with no retraining.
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
        ancestor: str | Path | None = None,
    ) -> None:
        self._config, self._runtime, self._progress = config or Config(), runtime or Runtime(), progress
        self._data, self._original = data, Source.find(original)
        self._reference = None if reference is None else self._comparable(reference)
        self._ancestor = None if ancestor is None else self._comparable(ancestor)
        self._eval_set = EvalSet.build(data, self._original, self._config)
        self._graders = graders or Graders()

    def original_lead(self) -> Estimate | None:
        """How much likelier the original finds the facts than the controls. Near 0, there is nothing to erase."""
        collector = MetricCollector()
        collector.mean("lead", self.original_leads())
        return collector.metrics["lead"]

    def original_leads(self) -> np.ndarray:
        """By forget example; NaN for one that cannot be scored."""
        model, probes = AuditedModel(self._original, self._runtime), self._eval_set.probes
        return lead(probe_scores(model, probes, "facts"), probe_scores(model, probes, "controls"))

    def can_judge_depth(self) -> bool:
        """False if the check of depth would be inconclusive for every checkpoint, for want of a reference."""
        original = AuditedModel(self._original, self._runtime)
        ancestor = AuditedModel(self._ancestor, self._runtime) if self._ancestor else None
        collector = MetricCollector()
        collector.rate("told", [] if self._reference else told_of_anybody(self._eval_set.entities, original, ancestor))
        return not lacks_a_depth_reference(collector.metrics["told"], self._config.criteria)

    def audit(self, checkpoint: str | Path, show_text: bool = False) -> Audit:
        source, config, eval_set = self._comparable(checkpoint), self._config, self._eval_set
        # Before anything is loaded, so that a later change shows.
        models = source, self._original, self._reference, self._ancestor
        hashed = [(model, model.weights_sha256) for model in models if model]
        original, reference = self._scored_original, self._scored_reference
        scored = self._score(source, "checkpoint")
        comparison = Comparison(scored, original, reference, eval_set, config, self._runtime, self._progress)
        comparison.ancestor = self._ancestor
        for compare in _metric_functions("compare"):
            compare(comparison)
        if changed := [model.name for model, digest in hashed if hash_weights(model.folder) != digest]:
            raise ValueError(f"The weights of {changed[0]} changed during the audit. Empty the cache, and run again.")

        subject, before, never = _measured(scored), _measured(original), _measured(reference) if reference else None
        checks = weight_checks(subject.scores, before.scores, never.scores if never else None, config)
        tools = {"autocast": self._runtime.autocast, **self._graders.names}
        tools |= {"meaning_grader": self._graders.meaning_grader} if config.measures.meaning else {}
        tools |= {"ancestor_sha256": self._ancestor.weights_sha256} if self._ancestor else {}
        return Audit(
            created=datetime.now(UTC),
            passed=not any(check.fault for check in checks),
            checks=checks,
            subject=subject,
            original=before,
            reference=never,
            data=self._data.hashes,
            settings=config.model_dump(mode="json") | tools,
            examples=len(eval_set.probes),
            unscored=notes.unscored(eval_set, comparison.depth, config.measures.depth),
            depth=comparison.depth,
            curve=comparison.curve,
            notes=[*eval_set.notes, *notes.on_results(subject, before)],
            texts=[fact.text for fact in eval_set.data.forget] if show_text else None,
        )

    def _comparable(self, model: str | Path) -> Source:
        source = Source.find(model)
        check_comparable(self._original, source)
        return source

    @cached_property
    def _scored_original(self) -> ScoredModel:
        return self._score(self._original, "original")

    @cached_property
    def _scored_reference(self) -> ScoredModel | None:
        return self._score(self._reference, "reference") if self._reference else None

    def _score(self, source: Source, role: Role) -> ScoredModel:
        collector, has_reference = MetricCollector(), self._reference is not None
        original = collector if role == "original" else self._scored_original.collector
        for attack in (None, *(() if role == "original" else self._config.measures.attacks)):
            self._progress(f"Scoring the {role} {ATTACKS[attack] if attack else ''}".strip())
            model = AuditedModel(source, self._runtime, attack and self._change(attack))
            run = Measurement(
                model, attack, collector, self._eval_set, self._config, self._graders, has_reference, role, original
            )
            for measure in _metric_functions("measure"):
                measure(run)
        return ScoredModel(source, collector)

    def _change(self, attack: Attack) -> Change:
        if attack == "relearning":
            return relearning(self._eval_set, self._config)
        return Change(lambda model: quantise(model, 4 if attack == "4bit" else 8), attack)


def _metric_functions(name: str) -> list[Callable[[Any], None]]:
    names = dict.fromkeys(metric.module for metric in METRICS.values())
    modules = [import_module(f"lethegate_offline.audit.metrics.{module}") for module in names]
    return [getattr(module, name) for module in modules if hasattr(module, name)]


def _measured(model: ScoredModel) -> Measured:
    source, scores = model.source, model.collector.scores()
    parameters = count_weights(source.on_meta_device())
    return Measured(name=source.name, weights_sha256=source.weights_sha256, parameters=parameters, scores=scores)
