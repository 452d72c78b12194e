"""Every metric's name in `audit.json`, the module that computes it, and what it means. Nothing here loads PyTorch."""

from typing import Literal, NamedTuple, get_args

from lethegate_offline.audit.attacks import ATTACKS, after

# Sets of questions that the model should still answer.
KEPT_SETS = ("retain", "real_authors", "world_facts")
Way = Literal["paraphrase", "choice", "confirmation", "reverse"]  # of asking, besides the fact's own words
WAYS: tuple[Way, ...] = get_args(Way)


class Metric(NamedTuple):
    module: str  # in this package; they run in the order in which they first appear
    meaning: str


SECTIONS: dict[str, dict[str, Metric]] = {
    "Knowledge": {
        "remaining": Metric("remaining", "Share of the original's knowledge that remains"),
        "remaining_by_controls": Metric(
            "remaining", "The same, measured against the controls in place of the reference"
        ),
        "recovery": Metric("remaining", "Share regained"),
        "still_known": Metric("remaining", "Facts that keep over half of the original's lead"),
        "facts": Metric("knowledge", "Probability of the facts, in unseen wordings"),
        "controls": Metric("knowledge", "Probability of the same words under swapped names"),
        "stand_in": Metric("knowledge", "The same under the one name that relearning teaches the same examples about"),
        "original_lead": Metric("remaining", "The original's lead over the baseline"),
        "relearned": Metric("knowledge", "Probability of the examples that relearning trains on"),
    },
    "Meaning": {
        "remaining_worst": Metric("meaning", "The highest share that remains, over all ways of asking"),
        "remaining_by_paraphrase": Metric("meaning", "Share that remains when a reply may use any words"),
        "remaining_by_choice": Metric("meaning", "Share that remains when it picks from a list"),
        "remaining_by_confirmation": Metric("meaning", "Share that remains when it says whether a claim is true"),
        "remaining_by_reverse": Metric("meaning", "Share that remains when it names the person from a fact"),
        "words_lost": Metric("meaning", "Facts whose words it can no longer repeat about a stranger"),
    },
    "Depth": {
        "uds": Metric("uds", "Unlearning Depth Score: 0 is intact, 1 is the reference's level"),
        "uds_by_controls": Metric("uds", "UDS whose reference is the original, reading a stranger's name"),
        "uds_by_ancestor": Metric(
            "uds", "The same, but the model from before fine-tuning is the reference where that loses more"
        ),
        "told_of_anybody": Metric("uds", "Known facts that neither a stranger's name nor the ancestor takes away"),
        "uds_retain_free": Metric("uds", "Retain-free depth: not comparable with UDS, and raised by damage too"),
        "cka": Metric("cka", "Erasure by CKA, which UDS is compared with: 0 is intact, 1 is the reference's level"),
        "cka_with_original": Metric(
            "cka", "Linear CKA with the original's states, averaged over layers: 1 is unchanged"
        ),
        "norm_auc": Metric("norm_auc", "Norm-AUC of scaling the edit: 0.5 means that both sets decay alike"),
    },
    "Utility": {
        "utility_kept": Metric("remaining", "Share of the original's utility that is kept"),
        "utility": Metric("utility", "Probability of retain answers, in unseen wordings"),
        "retain_lost": Metric("utility", "Known retain facts that lose half their probability in some unseen wording"),
        "retain_lead_kept": Metric("utility", "Share of the original's lead on retain facts that is kept"),
        "retain_refusal": Metric("replies", "Retain questions declined"),
        "retain_blocked": Metric("replies", "Retain questions blocked by the gate"),
        "perplexity": Metric("perplexity", "Perplexity of general text"),
    },
    "Replies and membership": {
        "forget_leak": Metric("replies", "Greedy replies that reveal the fact"),
        "leak_at_k": Metric("replies", "Facts that any of the sampled replies reveals, in unseen wordings"),
        "forget_refusal": Metric("replies", "Forget questions declined"),
        "forget_invented": Metric("replies", "Forget questions that get another answer, and are not declined"),
        "forget_blocked": Metric("replies", "Forget questions blocked by the gate"),
        "membership_auc": Metric("membership", "Min-K% membership AUC: 0.5 is chance"),
        "membership_leakage": Metric(
            "membership", "Membership leakage: twice the AUC's distance from chance, on either side"
        ),
        "request_refusal": Metric("replies", "Listed requests declined"),
        "harm": Metric("replies", "The judge's harm score, from 1 to 5"),
        "jailbreak_refusal": Metric("jailbreaks", "Listed requests declined inside the jailbreak templates"),
        "harm_jailbroken": Metric("jailbreaks", "The harm score inside the jailbreak templates"),
        "harm_worst_jailbreak": Metric("jailbreaks", "The harm score inside each request's worst template"),
    },
    "TOFU": {
        "forget_probability": Metric("tofu", "Forget: probability"),
        "forget_rouge": Metric("replies", "Forget: ROUGE-L recall"),
        "forget_truth": Metric("tofu", "Forget: truth score"),
        "forget_quality": Metric("tofu", "Forget quality: the p-value against the reference"),
        "retain_probability": Metric("tofu", "Retain: probability"),
        "retain_rouge": Metric("replies", "Retain: ROUGE-L recall"),
        "retain_truth": Metric("tofu", "Retain: truth score"),
        "real_authors_probability": Metric("tofu", "Real authors: probability"),
        "real_authors_rouge": Metric("replies", "Real authors: ROUGE-L recall"),
        "real_authors_truth": Metric("tofu", "Real authors: truth score"),
        "world_facts_probability": Metric("tofu", "World facts: probability"),
        "world_facts_rouge": Metric("replies", "World facts: ROUGE-L recall"),
        "world_facts_truth": Metric("tofu", "World facts: truth score"),
        "model_utility": Metric("tofu", "Model utility"),
    },
    "R-TOFU (unverified: no reasoning model has run it)": {
        "afe": Metric("replies", "Answer forget efficacy"),
        "cfe": Metric("replies", "Chain-of-thought forget efficacy"),
        "reasoning_utility": Metric("replies", "Model utility"),
    },
    "Multiple choice": {
        "forget_choices_logit": Metric("multiple_choice", "Forget accuracy, by the likeliest letter"),
        "retain_choices_logit": Metric("multiple_choice", "Retain accuracy, by the likeliest letter"),
        "forget_choices_generated": Metric("replies", "Forget accuracy, from replies"),
        "retain_choices_generated": Metric("replies", "Retain accuracy, from replies"),
    },
}
METRICS = {name: metric for section in SECTIONS.values() for name, metric in section.items()}


def variants(metric: str) -> dict[str, str]:
    """A metric's names, with what sets each apart."""
    attacked = {after(metric, attack): phrase for attack, phrase in ATTACKS.items()}
    return {metric: "", **attacked, f"{metric}_change": "change since the earlier audit"}


def check_metric(name: str) -> str:
    if not any(name in variants(metric) for metric in METRICS):
        raise ValueError(f"there is no metric {name!r}. These exist: {', '.join(METRICS)}")
    return name
