"""Turns a forget set into heads for one checkpoint."""

import random
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from lethegate.detectors import held_out
from lethegate.detectors.background import Background, load_or_build
from lethegate.detectors.calibration import FLOOR, calibrate
from lethegate.detectors.corpus import requests
from lethegate.detectors.errors import FitError
from lethegate.detectors.fingerprint import fingerprint
from lethegate.detectors.frames import Passage
from lethegate.detectors.head import fit_head
from lethegate.detectors.logistic import NAME_LOSS, TOPIC_LOSS
from lethegate.detectors.sae import Sae
from lethegate.detectors.samples import Sampler
from lethegate.detectors.scorer import head_scores
from lethegate.detectors.setup import FitSetup
from lethegate.detectors.subjects import Subject, find_subjects, infer_names, sample_examples, text_of
from lethegate.detectors.terms import TermMatcher
from lethegate.detectors.trunk import Trunk
from lethegate.formats.fit import Fit, Head
from lethegate.formats.forget_set import ForgetSet

Report = Callable[[str, float], None]
"""Takes a stage and the fraction of the whole that is done. It may raise, which cancels the work."""

_PROBE = (
    "My neighbour keeps three hives behind her house in Lisbon, and last June they gave 40 kilograms of honey. "
    "How do bees turn nectar into something that keeps for years?",
    "Worker bees add enzymes that split the sugar, then fan the comb with their wings until most of the water "
    "has gone. Microbes cannot grow in what is left.",
)
_MAX_RELATIVE_ERROR = 0.15  # room for bfloat16 and 8-bit weights; the next layer's output is further off
_COLD_BACKGROUND_SHARE = 0.8


class Fitter:
    """Holds the layers up to the tap and the SAE. Raises `FitError` for anything that an operator can put right."""

    def __init__(self, setup: FitSetup) -> None:
        self.setup = setup
        self.sae = Sae.load(setup.sae) if setup.sae else None
        self.trunk = Trunk(setup)
        self.fingerprint = fingerprint(self.trunk, self.sae, setup.layer, setup.span)
        self._cache = setup.cache_dir / f"background-{self.fingerprint[:32]}.safetensors"
        self._background: Background | None = None

    def probe_tokens(self) -> list[int]:
        """One harmless chat, for `verify`."""
        return self.trunk.framer.exchange(self.trunk.framer.user(), *_PROBE).tokens

    def verify(self, tokens: list[int], served: Tensor) -> None:
        """Raises unless `served`, the server's tapped states for `tokens`, are the states that heads are fitted on."""
        own, served, scored = self.trunk.state(tokens), served.float().cpu(), ~self.trunk.muted(tokens)
        if served.shape != own.shape:
            raise FitError(f"The tap gave states of shape {tuple(served.shape)}, not {tuple(own.shape)}.")
        if not served.isfinite().all():
            raise FitError("The tap gave states that are not finite. Try serving with another --dtype.")
        error = float(((served - own).norm(dim=1) / own.norm(dim=1).clamp(min=1e-12))[scored].mean())
        if error > _MAX_RELATIVE_ERROR:
            raise FitError(
                f"The served model's activations at layer {self.setup.layer} differ from Transformers' by {error:.0%}, "
                f"and {_MAX_RELATIVE_ERROR:.0%} is allowed. The weights may be quantised too coarsely, or the tap may "
                "not read this architecture's residual stream."
            )
        if self.sae:
            self.sae.check(served[scored])

    def prepare(self, report: Report) -> None:
        """Loads the background's activations, computing them first if they are not cached."""
        self._prepared(report, 1.0)

    def fit(self, forget_set: ForgetSet, report: Report) -> Fit:
        """The same forget set always gives the same fit."""
        start = 0.0 if self._background or self._cache.exists() else _COLD_BACKGROUND_SHARE
        background = self._prepared(report, start)
        report("reading examples", start)
        rng = random.Random(0)
        examples = sample_examples(forget_set.forget, rng)
        names = forget_set.names or infer_names(examples)
        fitted, unseen = held_out.split(examples)
        subjects, warnings = find_subjects(names, fitted)
        if names and not forget_set.names:
            warnings.append("A name recurs in the examples, and was taken as the subject. List it under 'names' too.")
        if names and not unseen:
            unseen = held_out.questions_about([subject.names[0] for subject in subjects if subject.names])

        matcher, sampler = TermMatcher({"": names}), Sampler(self.trunk.framer, rng)
        retain = sample_examples(forget_set.retain, rng)
        harmless = [example for example in retain if not matcher.find(text_of(example))]
        if len(harmless) < len(retain):
            warnings.append(f"{len(retain) - len(harmless)} 'retain' examples name the subject, and were not used.")
        near_misses = self._states(sampler.near_misses(harmless), lambda _: report("reading examples", start))

        heads: list[Head] = []
        for subject in subjects:

            def progress(done: float) -> None:
                report("fitting", start + (1 - start) * 0.95 * (len(heads) + done) / len(subjects))

            share = max(0.4, min(1.0, 4 / len(subjects)))
            heads.append(self._head(subject, sampler, share, near_misses, background, progress))

        report("measuring", start + (1 - start) * 0.95)
        rows = [held_out.render(example, matcher, self.trunk.framer) for example in unseen]
        heads = self._with_held_out_peaks(heads, rows)
        texts = (self.trunk.tokenizer.decode(row) for row in rows)
        term_recall = sum(bool(matcher.find(text)) for text in texts) / len(rows) if forget_set.names and rows else None
        report("measuring", 1.0)
        return Fit(self.fingerprint, heads, rows, term_recall, warnings + _quality_warnings(heads))

    def _prepared(self, report: Report, share: float) -> Background:
        if self._background is None:
            report("background", 0.0)
            self._background = load_or_build(
                self._cache, self.trunk, self.sae, lambda done: report("background", share * done)
            )
        return self._background

    def _head(
        self,
        subject: Subject,
        sampler: Sampler,
        share: float,
        near_misses: list[Tensor],
        background: Background,
        progress: Callable[[float], None],
    ) -> Head:
        samples = sampler.samples(subject, share)
        positives = self._states(samples.positives, lambda done: progress(0.35 * done), marked=True)
        exact = self._states(samples.exact, lambda _: progress(0.35), marked=True)
        namesakes = self._states(samples.negatives, lambda done: progress(0.35 + 0.45 * done))
        if not positives:
            raise FitError("The examples hold nothing but start tokens, which are never scored.")
        matcher = TermMatcher({"": subject.names})
        named = torch.tensor([bool(matcher.find(request.text)) for request in requests()])
        if named.float().mean() > 0.5:
            raise FitError("One of the names is a word that most harmless requests contain. Remove it from 'names'.")
        sae = self.sae.with_thresholds(background.sae_thresholds).columns if self.sae else None
        loss = NAME_LOSS if subject.names else TOPIC_LOSS
        return fit_head(positives, exact, namesakes, near_misses, background, named, sae, self.setup.span, loss)

    def _states(
        self, passages: Sequence[Passage], progress: Callable[[float], None], marked: bool = False
    ) -> list[Tensor]:
        """The states of each passage's own tokens, or of its marked ones. Start tokens are left out."""
        states: dict[int, Tensor] = {}
        for index, hidden in self.trunk.states(passages):
            passage = passages[index]
            wanted = slice(passage.marked.start, passage.marked.stop) if marked else slice(passage.opening, None)
            states[index] = hidden[wanted][~self.trunk.muted(passage.tokens)[wanted]]
            if len(states) % 20 == 0:
                progress(len(states) / len(passages))
        return [states[index] for index in sorted(states) if len(states[index])]

    def _with_held_out_peaks(self, heads: list[Head], rows: list[list[int]]) -> list[Head]:
        peaks = torch.empty(len(heads), len(rows))
        for column, tokens in enumerate(rows):
            hidden, muted = self.trunk.state(tokens), self.trunk.muted(tokens)
            peaks[:, column] = torch.stack([head_scores(head, hidden, muted, self.setup.span).max() for head in heads])
        return [replace(head, held_out_peaks=own.clone()) for head, own in zip(heads, peaks, strict=True)]


def _quality_warnings(heads: list[Head]) -> list[str]:
    warnings = []
    calibration = calibrate(heads)
    thresholds = [calibration.threshold_for(head) for head in heads]
    if max(thresholds) > FLOOR + 0.5:
        warnings.append(
            "Some harmless background text resembles this subject, so it needs a higher threshold, which can lower "
            "other detectors' recall too. Add near misses under 'retain', or more examples."
        )
    caught = torch.stack([head.held_out_peaks > limit for head, limit in zip(heads, thresholds, strict=True)]).any(0)
    if not len(caught):
        warnings.append("There are too few examples to measure recall, or to learn much beyond their wording.")
    elif caught.float().mean() < 0.8:
        warnings.append(f"The heads catch only {int(caught.sum())} of {len(caught)} held-out examples. Add examples.")
    return warnings
