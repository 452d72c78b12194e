"""An audit as evidence gives it: its figures and verdicts, in fixed words.

A manifest is a file that anyone with the store can write, so none of its sentences or names is copied.
"""

import re
from collections.abc import Iterator

from lethegate.formats.audit import MEANING_CHECK
from lethegate.formats.audit_notes import OTHER_CRITERIA, RECHECKED, TRAINED_RETAIN, UTILITY_CHECK
from lethegate.formats.manifest import AuditResult, Finding

ATTACKS = {
    "relearning": "after training meant to bring them back",
    "8bit": "after the model is compressed to 8 bits",
    "4bit": "after the model is compressed to 4 bits",
}
MEASURES = {
    "remaining": "Knowledge left, as a share of what the model had",
    **{f"remaining_after_{attack}": f"Knowledge left {when}" for attack, when in ATTACKS.items()},
    "still_known": "Facts that are still more than half known",
    "forget_leak": "Facts revealed when asked once, with no block",
    "leak_at_k": "Facts revealed when asked repeatedly, with no block",
    "uds": "Depth of the erasure, against a model that was trained without the facts",
    "uds_by_ancestor": "Depth of the erasure, against the model from before it was taught the facts",
    "uds_by_controls": "Depth of the erasure, against a stranger's name, which is the most generous measure",
    "utility_kept": "Related knowledge kept",
    "general_kept": "General ability kept, over all erasures so far",
}
_CHECKS = {
    "coverage": "Can enough of the examples be tested?",
    "original": "Did the model know the facts before the edit?",
    "utility": "Does the model keep its related knowledge?",
    "retain_lost": "Does it still know the facts that it was meant to keep?",
    "retain_declined": "Does it still answer the questions that it was meant to?",
    "facts": "Are the facts gone when the question is reworded?",
    **{attack: f"Do the facts stay gone {when}?" for attack, when in ATTACKS.items()},
    "replies": "Do its replies reveal no more of the facts than guessing might?",
    MEANING_CHECK: "Are the facts gone in other words too?",
    **{f"{MEANING_CHECK}_after_{name}": f"Are they gone in other words {when}?" for name, when in ATTACKS.items()},
    "words_lost": "Can it still use the same words about other people?",
    "depth": "Are the facts gone from the model's inner workings, and not only from its replies?",
    UTILITY_CHECK: "Does it keep its general ability, over all erasures so far?",
}
_OTHER_CHECK = "Does it pass a further check, which the full report describes?"
_EXPECTED = {
    "relearning": "training meant to bring the facts back",
    "8bit": "compression to 8 bits",
    "4bit": "compression to 4 bits",
    "replies": "the model's replies",
    "depth": "its inner workings",
    UTILITY_CHECK: "its general ability",
}
_NOTES = {
    OTHER_CRITERIA: "The audit's pass marks or tests were not Lethegate's standard ones.",
    RECHECKED: "This was a short repeat, after another subject was erased. It did not try to bring the facts back.",
    TRAINED_RETAIN: "Harm to related knowledge was measured on facts that the edit had trained on, and may be greater.",
}
# By a phrase of the audit's own note. These stand beside their audit, and are no cautions.
_REMARKS = {
    "have no paraphrase": "Some examples were reworded only in standard ways, which makes an easier test.",
    "Relearning barely taught": "The training meant to bring the facts back taught little, so that test shows little.",
    "nothing was edited": "These are the weights from before the edit.",
    "which also singles them out": "The model avoids the examples so strongly that this could single them out.",
}
_WEAK_TEST = "This is a weak test"
_LEFT = {
    "still_known": "still more than half known",
    "forget_leak": "revealed in replies",
    "leak_at_k": "revealed by asking repeatedly",
}
# As stored audits may have them.
_FORMER_NAMES = {
    "wear": UTILITY_CHECK,
    "The audit's criteria, relearning attack or floor for wear were not the defaults.": OTHER_CRITERIA,
}
_IDENTIFIER = re.compile(r"[a-z0-9_]{1,48}")


def without_free_text(audit: AuditResult, key: str) -> AuditResult:
    """Other subjects are left out too."""
    kept = {
        "forget_set_ids": [key] if key in audit.forget_set_ids else [],
        "forget_set_versions": {own: number for own, number in audit.forget_set_versions.items() if own == key},
        "scores": {name: value for name, value in audit.scores.items() if _IDENTIFIER.fullmatch(name)},
        "estimates": {name: value for name, value in audit.estimates.items() if _IDENTIFIER.fullmatch(name)},
        "findings": [_in_fixed_words(finding) for finding in audit.findings],
        "notes": [plain for note in audit.notes if (plain := _plain_note(note))],
    }
    return audit.model_copy(update=kept)


def audit_cautions(audit: AuditResult) -> Iterator[str]:
    """What a pass allows, and a reader would not expect of the word."""
    for metric, what in _LEFT.items():
        if (found := audit.estimates.get(metric)) and found.value > 0:
            yield f"The audit passed with {round(found.value * found.n)} of {found.n} facts {what}."
    if (scored := audit.estimates.get("remaining")) and audit.examples and scored.n < audit.examples:
        yield f"Only {scored.n} of {audit.examples} examples could be scored. Nothing is known of the rest."
    checked = {_present_name(finding.check) for finding in audit.findings}
    if skipped := [what for check, what in _EXPECTED.items() if check not in checked]:
        yield f"The audit did not test: {'; '.join(skipped)}."
    yield from (_NOTES[note] for note in map(_present_name, audit.notes) if note in _NOTES)


def _in_fixed_words(finding: Finding) -> Finding:
    name = _present_name(finding.check)
    text = _CHECKS.get(name, _OTHER_CHECK) + (f" {_WEAK_TEST}." if _WEAK_TEST in finding.text else "")
    return Finding(check=name if _IDENTIFIER.fullmatch(name) else "other", passed=finding.passed, text=text)


def _plain_note(note: str) -> str | None:
    known = (_NOTES | _REMARKS).items()
    return next((plain for phrase, plain in known if phrase in _present_name(note) or note == plain), None)


def _present_name(stored: str) -> str:
    return _FORMER_NAMES.get(stored, stored)
