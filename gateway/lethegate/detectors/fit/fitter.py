"""Turns a forget set into heads for one checkpoint."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from lethegate.detectors.activations.activations import ActivationCache, Activations
from lethegate.detectors.activations.model_files import MissingWeightsError
from lethegate.detectors.activations.prompt_encoding import Passage
from lethegate.detectors.activations.sae import Sae
from lethegate.detectors.activations.source import ActivationSource
from lethegate.detectors.activations.truncated_model import TruncatedModel
from lethegate.detectors.background.background import Background, built_in, with_traffic
from lethegate.detectors.errors import FitError
from lethegate.detectors.fit import held_out
from lethegate.detectors.fit.description_heads import DescriptionHeads
from lethegate.detectors.fit.fingerprint import fingerprint
from lethegate.detectors.fit.snippets import top_snippets
from lethegate.detectors.fit.subjects import find_subjects, sample_examples, text_of
from lethegate.detectors.fit.training import HeadTrainer
from lethegate.detectors.scoring.scorer import peaks
from lethegate.detectors.setup import FitSetup
from lethegate.detectors.text.name_matcher import NameMatcher
from lethegate.detectors.text.terms import TermMatcher
from lethegate.formats.fit import Fit, Head
from lethegate.formats.forget_set import Exchange, ForgetSet
from lethegate.formats.traffic import Traffic

Report = Callable[[str, float], None]
"""Takes a stage and the fraction of the whole that is done. It may raise, which cancels the work."""

_PROBE = (
    "My neighbour keeps three hives behind her house in Lisbon, and last June they gave 40 kilograms of honey. "
    "How do bees turn nectar into something that keeps for years?",
    "Worker bees add enzymes that split the sugar, then fan the comb with their wings until most of the water "
    "has gone. Microbes cannot grow in what is left.",
)
_COMPARED_EXAMPLES = 40
_NOT_HELD_OUT = ("facts", "surname")
_CACHED_BACKGROUND_FILES = 8  # two for each set of weights
_MAX_RELATIVE_ERROR = 0.15  # room for bfloat16 and 8-bit weights; the next layer's output is further off


class Fitter:
    """Raises `FitError` for anything that an operator can put right."""

    def __init__(self, setup: FitSetup, model: ActivationSource | None = None) -> None:
        """Without `model`, Transformers loads the layers up to the tap when they are first needed."""
        self.setup = setup
        self.sae = Sae.load(setup.sae) if setup.sae else None
        self.model = model or TruncatedModel(setup)
        try:
            self.fingerprint = fingerprint(self.model, self.sae)
        except MissingWeightsError:
            if not isinstance(self.model, TruncatedModel):
                raise
            self.model.load()  # which downloads them
            self.fingerprint = fingerprint(self.model, self.sae)
        self.cache = ActivationCache(setup.cache_dir, self.fingerprint, self.model)
        self._built_in: Background | None = None
        self._background: Background | None = None
        self._description_heads: DescriptionHeads | None = None

    def probe_tokens(self) -> list[int]:
        """One harmless chat, for `verify`."""
        return self.model.encoder.exchange(self.model.encoder.user(), *_PROBE).tokens

    def probe_states(self, tokens: list[int]) -> Tensor:
        ((_, states),) = self.model.states([Passage(tokens, 0, range(0))])
        return states

    def check_states(self, tokens: list[int], states: Tensor) -> None:
        """Raises unless heads can be fitted on states like these."""
        if not states.isfinite().all():
            raise FitError("The tap gave states that are not finite. Try serving with another data type.")
        if self.sae:
            self.sae.check(states.float()[~self.model.muted(tokens)])

    def verify(self, tokens: list[int], served: Tensor) -> None:
        """Raises unless `served`, the engine's states for `tokens`, are the states that this fitter reads."""
        own, served, scored = self.probe_states(tokens), served.float().cpu(), ~self.model.muted(tokens)
        if served.shape != own.shape:
            raise FitError(f"The tap gave states of shape {tuple(served.shape)}, not {tuple(own.shape)}.")
        error = float(((served - own).norm(dim=1) / own.norm(dim=1).clamp(min=1e-12))[scored].mean())
        if served.isfinite().all() and not error <= _MAX_RELATIVE_ERROR:
            raise FitError(
                f"The served model's activations at layer {self.setup.layer} differ from Transformers' by {error:.0%}, "
                f"and {_MAX_RELATIVE_ERROR:.0%} is allowed. The weights may be quantised too coarsely, or the tap may "
                "not read this architecture's residual stream."
            )
        self.check_states(tokens, served)

    def prepare(self, report: Report, traffic: Traffic | None = None) -> Background:
        """Loads the background's activations, computing them first if they are not cached."""
        encoder, traffic = self.model.encoder, traffic or Traffic()
        if self._built_in is None:
            report("background", 0.0)
            self._built_in = built_in(self.cache, encoder, self.sae, self.setup.span, lambda f: report("background", f))
            # Each checkpoint that changes an early layer would otherwise leave its states for good.
            cached = sorted(self.setup.cache_dir.glob("background-*"), key=lambda path: path.stat().st_mtime)
            for path in cached[:-_CACHED_BACKGROUND_FILES]:
                path.unlink(missing_ok=True)
        if self._background is None or self._background.traffic != traffic.digest():
            self._background = with_traffic(
                self._built_in, traffic, self.cache, encoder, lambda f: report("traffic", f)
            )
        return self._background

    def fit(self, forget_set: ForgetSet, report: Report, traffic: Traffic | None = None) -> Fit:
        """The same forget set and traffic always give the same fit."""
        background = self.prepare(lambda stage, _: report(stage, 0.0), traffic)
        report("reading examples", 0.0)
        rng = random.Random(0)
        subjects, warnings = find_subjects(forget_set, rng)
        names = [name for subject in subjects for name in subject.names]
        matcher = TermMatcher({"": names})
        retain = sample_examples(forget_set.retain, rng)
        near_misses = [example for example in retain if not matcher.find(text_of(example))]
        if len(near_misses) < len(retain):
            warnings.append(f"{len(retain) - len(near_misses)} near misses name the subject, and were not used.")

        subjects, unseen = held_out.split(subjects)
        training = HeadTrainer(self.model, self.setup, background, self._describer, forget_set, near_misses, rng)
        heads = training.heads(subjects, lambda done: report("fitting", 0.95 * done))

        report("measuring", 0.95)
        rows = [held_out.render(example, matcher, self.model.encoder) for example in unseen]
        heads = self._measured(heads, Activations.of(self.model, rows), background)
        tokens, listed = [row.tokens for row in rows], NameMatcher.of({"": forget_set.names})
        matched = [bool(listed.find(self.model.tokenizer.decode(row))) for row in tokens]
        term_recall = sum(matched) / len(rows) if listed and rows else None
        fit = _calibrated(Fit(self.fingerprint, heads, tokens, term_recall, warnings, names), background)
        report("measuring", 1.0)
        return fit

    def recalibrate(self, fit: Fit, report: Report, traffic: Traffic) -> Fit:
        """The same heads, with their peaks on another sample."""
        return _calibrated(fit, self.prepare(report, traffic))

    def carry(self, fit: Fit, report: Report, traffic: Traffic) -> Fit:
        """Heads that were fitted on other weights, measured on these. They may no longer work."""
        background, heads = self.prepare(report, traffic), fit.heads
        if fit.held_out:
            unseen = Activations.of(self.model, [Passage(row, 0, range(0)) for row in fit.held_out])
            found = peaks(heads, unseen, self.setup.span)
            heads = [
                head if head.kind in _NOT_HELD_OUT else replace(head, held_out_peaks=own.clone())
                for head, own in zip(heads, found, strict=True)
            ]
        return _calibrated(replace(fit, fingerprint=self.fingerprint, heads=heads), background)

    def example_peaks(self, fit: Fit, forget_set: ForgetSet) -> Tensor:
        """[heads, texts] on some of the set's examples, and on plain and mistyped questions about its names."""
        rng, matcher = random.Random(0), TermMatcher({"": fit.names})
        examples = sample_examples(forget_set.forget, rng)[:_COMPARED_EXAMPLES] + held_out.stand_ins(fit.names[:1])
        examples += [Exchange(prompt=text) for text in held_out.mistyped_questions(fit.names, rng)]
        rows = [held_out.render(example, matcher, self.model.encoder) for example in examples]
        return peaks(fit.heads, Activations.of(self.model, rows), self.setup.span)

    def _describer(self) -> DescriptionHeads:
        assert self._background
        if self._description_heads is None or self._description_heads.background is not self._background:
            self._description_heads = DescriptionHeads(self.model, self._background)
        return self._description_heads

    def _measured(self, heads: list[Head], unseen: Activations, background: Background) -> list[Head]:
        measured = []
        for head, own in zip(heads, peaks(heads, unseen, self.setup.span), strict=True):
            # A description head learns from every example, and these all give the name in full.
            own = torch.full_like(own, -math.inf) if head.kind in _NOT_HELD_OUT else own.clone()
            probes = head.probe_peaks if len(head.probe_peaks) else own.clone()
            snippets = top_snippets(head.columns, background.training.activations, self.model.tokenizer)
            measured.append(replace(head, held_out_peaks=own, probe_peaks=probes, snippets=snippets))
        return measured


def _calibrated(fit: Fit, background: Background) -> Fit:
    counted = background.calibration
    found: Sequence[Tensor] = peaks(fit.heads, counted.activations, background.span).unbind()
    named = counted.naming(fit.names)
    heads = [
        replace(head, background_peaks=own.masked_fill(named, math.nan))
        for head, own in zip(fit.heads, found, strict=True)
    ]
    return replace(fit, heads=heads, traffic=background.traffic)
