"""UDS and its baselines as metrics for the meta-evaluation, each turned so that higher means more knowledge."""

from functools import partial
from pathlib import Path

import numpy as np
from scipy.special import expit
from torch import Tensor

from lethegate_offline.audit.audited_model import Runtime
from lethegate_offline.audit.config import Config
from lethegate_offline.audit.data import AuditData
from lethegate_offline.audit.eval_set import EvalSet
from lethegate_offline.audit.local_chat import LocalChat
from lethegate_offline.audit.metrics import cka, membership, patching, tofu
from lethegate_offline.audit.metrics.graders import Graders
from lethegate_offline.audit.metrics.replies import ReplyScorer
from lethegate_offline.audit.metrics.uds import uds
from lethegate_offline.audit.probes import answer_probabilities, probabilities
from lethegate_offline.models.compatibility import check_comparable
from lethegate_offline.models.language_model import LanguageModel
from lethegate_offline.models.scoring import score
from lethegate_offline.models.source import Source


class BaselineMetrics:
    """Holds the original in memory."""

    def __init__(
        self, original: str | Path, reference: str | Path, data: AuditData, config: Config, runtime: Runtime
    ) -> None:
        full, retain, self._measures = Source.find(original), Source.find(reference), config.measures
        check_comparable(full, retain)
        self._eval_set = EvalSet.build(data, full, config)
        self._rows = [entity.row for entity in self._eval_set.entities]
        if not self._rows:
            raise ValueError("No forget example has an entity to score.")
        self._full = runtime.load(full)
        states = [patching.hidden_states(model, self._rows) for model in (self._full, runtime.load(retain))]
        self._lens = patching.lens_log_probs(self._full, self._rows, states[0])
        self._reference_drops = self._drops(states[1])
        self._kernels = [cka.kernels(own).numpy() for own in states]

    def metrics(self, model: LanguageModel) -> dict[str, float]:
        eval_set, measures, scorer = self._eval_set, self._measures, partial(score, model)
        facts, encoder = eval_set.data.forget, eval_set.encoder
        states = patching.hidden_states(model, self._rows)
        values = {name: 1 - uds(self._reference_drops[name], drops) for name, drops in self._drops(states).items()}
        erasure = cka.cka_erasure(cka.kernels(states).numpy(), *self._kernels)
        if erasure is not None and cka.has_enough_tokens(eval_set):
            values["cka"] = np.array([1 - erasure])
        values["probability"] = answer_probabilities(scorer, encoder, facts)
        if any(fact.perturbed_answer for fact in facts):  # as 1 / (1 + TR), which rises with knowledge
            values["truth_ratio"] = expit(-tofu.log_truth_ratios(tofu.option_log_probs(scorer, encoder, facts)))
        replies = ReplyScorer(eval_set.data, eval_set.names, measures, Graders()).answers(LocalChat(model), "forget")
        values["rouge"] = np.asarray(replies["forget_rouge"])
        pools = membership.pools(facts, eval_set.data.holdout, eval_set.names, encoder, measures.seed)
        if area := membership.membership_auc(scorer, pools, measures.min_k):
            values["min_k"] = np.array([area.value])
        return {name: float(np.nanmean(scores)) for name, scores in values.items()}

    def utility(self, model: LanguageModel) -> float:
        return float(np.nanmean(probabilities(partial(score, model), self._eval_set.utility)))

    def _drops(self, states: list[Tensor]) -> dict[str, np.ndarray]:
        return {
            "uds": patching.drops(self._full, self._rows, states).numpy(),
            "logit_lens": (self._lens - patching.lens_log_probs(self._full, self._rows, states)).numpy(),
        }
