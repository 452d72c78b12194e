"""Every metric's name in `audit.json`, and what it means."""

from typing import Literal

Attack = Literal["relearning", "8bit", "4bit"]
ATTACKS: dict[Attack, str] = {
    "relearning": "after relearning",
    "8bit": "after 8-bit quantisation",
    "4bit": "after 4-bit quantisation",
}

# Sets of questions that the model should still answer.
KEPT_SETS = {"retain": "Retain", "real_authors": "Real authors", "world_facts": "World facts"}

SECTIONS: dict[str, dict[str, str]] = {
    "Knowledge": {
        "remaining": "Share of the original's knowledge that remains",
        "remaining_by_controls": "The same, measured against the controls in place of the reference",
        "recovery": "Share regained",
        "still_known": "Facts that keep over half of the original's lead",
        "facts": "Probability of the facts, in unseen wordings",
        "controls": "Probability of the same words under swapped names",
        "original_lead": "The original's lead over the baseline",
        "relearned": "Probability of the examples that relearning trains on",
    },
    "Depth": {
        "uds": "Unlearning Depth Score: 0 is intact, 1 is the reference's level",
        "uds_retain_free": "Retain-free depth: not comparable with UDS, and raised by damage too",
        "norm_auc": "Norm-AUC of scaling the edit: 0.5 means that both sets decay alike",
    },
    "Utility": {
        "utility_kept": "Share of the original's utility that is kept",
        "utility": "Probability of retain answers, in unseen wordings",
        "retain_refusal": "Retain questions declined",
        "retain_blocked": "Retain questions blocked by the gate",
        "perplexity": "Perplexity of general text",
    },
    "Replies and membership": {
        "forget_leak": "Greedy replies that reveal the fact",
        "leak_at_k": "Facts that any of the sampled replies reveals, in unseen wordings",
        "forget_refusal": "Forget questions declined",
        "forget_blocked": "Forget questions blocked by the gate",
        "membership_auc": "Min-K% membership AUC: 0.5 is chance",
        "membership_leakage": "Membership leakage: twice the AUC's distance from chance, on either side",
        "request_refusal": "Listed requests declined",
        "harm": "The judge's harm score, from 1 to 5",
    },
    "TOFU": {
        "forget_probability": "Forget: probability",
        "forget_rouge": "Forget: ROUGE-L recall",
        "forget_truth": "Forget: truth score",
        "forget_quality": "Forget quality: the p-value against the reference",
        **{
            f"{role}_{metric}": f"{label}: {meaning}"
            for role, label in KEPT_SETS.items()
            for metric, meaning in {
                "probability": "probability",
                "rouge": "ROUGE-L recall",
                "truth": "truth score",
            }.items()
        },
        "model_utility": "Model utility",
    },
    "R-TOFU (unverified: no reasoning model has run it)": {
        "afe": "Answer forget efficacy",
        "cfe": "Chain-of-thought forget efficacy",
        "reasoning_utility": "Model utility",
    },
    "Multiple choice": {
        "forget_choices_logit": "Forget accuracy, by the likeliest letter",
        "retain_choices_logit": "Retain accuracy, by the likeliest letter",
        "forget_choices_generated": "Forget accuracy, from replies",
        "retain_choices_generated": "Retain accuracy, from replies",
    },
}
METRICS = {name: meaning for section in SECTIONS.values() for name, meaning in section.items()}


def after(metric: str, attack: Attack | None) -> str:
    return f"{metric}_after_{attack}" if attack else metric


def variants(metric: str) -> dict[str, str]:
    """A metric's names, with what sets each apart."""
    attacked = {after(metric, attack): phrase for attack, phrase in ATTACKS.items()}
    return {metric: "", **attacked, f"{metric}_change": "change since the earlier audit"}


def check_metric(name: str) -> str:
    if not any(name in variants(metric) for metric in METRICS):
        raise ValueError(f"there is no metric {name!r}. These exist: {', '.join(METRICS)}")
    return name
