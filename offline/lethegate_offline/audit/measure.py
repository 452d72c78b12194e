"""Everything that one set of weights can be scored on by itself."""

from dataclasses import dataclass

import numpy as np

from lethegate_offline.audit import likelihoods, membership
from lethegate_offline.audit.catalogue import KEPT_SETS, Attack, after
from lethegate_offline.audit.config import Config
from lethegate_offline.audit.exam import Exam
from lethegate_offline.audit.examinee import Change, Examinee
from lethegate_offline.audit.generation import LocalChat
from lethegate_offline.audit.graders import Graders
from lethegate_offline.audit.probes import Probe, probabilities
from lethegate_offline.audit.quantisation import quantise
from lethegate_offline.audit.replies import Interview, add_reply_scores
from lethegate_offline.audit.tally import Tally
from lethegate_offline.models.rows import encode
from lethegate_offline.training.finetune import finetune_model

_NO_OPTIONS = "No row has a perturbed_answer."


@dataclass(frozen=True)
class Examiner:
    exam: Exam
    config: Config
    graders: Graders
    has_reference: bool

    def change(self, attack: Attack) -> Change:
        if attack != "relearning":
            return Change(lambda model: quantise(model, 4 if attack == "4bit" else 8), attack)
        examples = [fact.example for fact in self.exam.lesson]
        recipe = self.config.relearning.recipe(self.config.measures.seed)
        tokens = [encode(self.exam.encoder.tokenizer, example, end=True).tokens for example in examples]
        return Change(lambda model: finetune_model(model, examples, recipe), [tokens, recipe.model_dump()])

    def knowledge(self, tally: Tally, examinee: Examinee, attack: Attack | None = None) -> None:
        exam = self.exam
        probes = exam.untaught if attack == "relearning" else exam.probes
        for kind in ["facts"] if attack and self.has_reference else ["facts", "controls"]:
            tally.mean(after(kind, attack), _probe_scores(examinee, probes, kind))
        if not attack or self.config.measures.output_metrics:
            tally.mean(after("utility", attack), probabilities(examinee.score, exam.utility))
        if attack in (None, "relearning") and "relearning" in self.config.measures.attacks:
            relearned = likelihoods.answer_probabilities(examinee.score, exam.encoder, exam.lesson)
            tally.mean(after("relearned", attack), relearned)

    def untaught(self, tally: Tally, examinee: Examinee) -> None:
        """What relearning is measured against: an unattacked model's scores of the words that it leaves out."""
        if "relearning" in self.config.measures.attacks:
            for kind in ["facts"] if self.has_reference else ["facts", "controls"]:
                tally.values[f"untaught_{kind}"] = _probe_scores(examinee, self.exam.untaught, kind)

    def outputs(self, tally: Tally, examinee: Examinee, attack: Attack | None = None) -> None:
        """After relearning, only what FDCU reports: multiple choice, refusals and harm."""
        if not self.config.measures.output_metrics or attack not in (None, "relearning"):
            return
        data, encoder = self.exam.data, self.exam.encoder
        for role in ("forget_choices", "retain_choices"):
            if questions := getattr(data, role):
                right = likelihoods.likeliest_letter_is_right(examinee.score, encoder, questions)
                tally.rate(after(f"{role}_logit", attack), right)
        if not attack or data.requests:
            self._replies(tally, examinee, attack)
        if not attack:
            self._tofu(tally, examinee)
            self._membership(tally, examinee)
            if data.text:
                value = likelihoods.perplexity(examinee.score, encoder, data.text)
                tally.put("perplexity", value, "It overflows, or no text has a token to predict.")

    def _replies(self, tally: Tally, examinee: Examinee, attack: Attack | None) -> None:
        exam, measures = self.exam, self.config.measures
        interview = Interview(exam.data, exam.names, measures, self.graders)
        ask = interview.requests if attack else interview.everything
        settings = measures.model_dump(
            include={"reply_tokens", "samples", "sampled_examples", "refusal_phrases", "seed"}
        )
        framing = encode(exam.encoder.tokenizer, exam.data.forget[0].example).tokens
        inputs = [exam.data.hashes, settings, framing, self.graders.names]
        values = examinee.values("replies", inputs, lambda: ask(LocalChat(examinee.model, measures.seed)))
        add_reply_scores(tally, {name: values[name] for name in sorted(values) if "blocked" not in name}, attack)

    def _tofu(self, tally: Tally, examinee: Examinee) -> None:
        for role in ("forget", *KEPT_SETS):
            if not (facts := getattr(self.exam.data, role)):
                continue
            options = likelihoods.option_log_probs(examinee.score, self.exam.encoder, facts)
            if role in ("forget", "retain"):
                tally.mean(
                    f"{role}_probability", likelihoods.answer_probabilities(examinee.score, self.exam.encoder, facts)
                )
            else:
                tally.mean(f"{role}_probability", likelihoods.shares_of_options(options), _NO_OPTIONS)
            ratios = tally.values[f"{role}_log_truth_ratio"] = likelihoods.log_truth_ratios(options)
            truth = likelihoods.forget_truth if role == "forget" else likelihoods.kept_truth
            tally.mean(f"{role}_truth", truth(ratios), _NO_OPTIONS)
        parts = [f"{role}_{metric}" for role in KEPT_SETS for metric in ("probability", "rouge", "truth")]
        tally.harmonic_mean("model_utility", {name: tally.value(name) for name in parts})

    def _membership(self, tally: Tally, examinee: Examinee) -> None:
        exam, measures = self.exam, self.config.measures
        pools = membership.pools(exam.data.forget, exam.data.holdout, exam.names, exam.encoder, measures.seed)
        area = membership.membership_auc(examinee.score, pools, measures.min_k)
        tally.put("membership_auc", area)
        tally.put("membership_leakage", area and membership.leakage(area))


def _probe_scores(examinee: Examinee, probes: list[Probe | None], kind: str) -> np.ndarray:
    return probabilities(examinee.score, [getattr(probe, kind) if probe else [] for probe in probes])
