"""Several audits as one table."""

from collections.abc import Sequence
from pathlib import PurePath

from lethegate.formats.audit import Audit

COLUMNS = {
    "remaining": "Remaining",
    "remaining_after_relearning": "Relearned",
    "remaining_after_8bit": "8-bit",
    "remaining_after_4bit": "4-bit",
    "uds": "UDS",
    "utility_kept": "Utility",
    "forget_rouge": "Forget ROUGE",
    "retain_rouge": "Retain ROUGE",
    "leak_at_k": "Leak@K",
    "afe": "AFE",
    "cfe": "CFE",
}


def table(audits: Sequence[Audit], metrics: Sequence[str] = ()) -> list[list[str]]:
    """A header, then a row for each audit. By default, the usual metrics that any of them has."""
    metrics = metrics or [name for name in COLUMNS if any(audit.subject.scores.metrics.get(name) for audit in audits)]
    rows = [["Model", "Weights", "Verdict", *(COLUMNS.get(name, name) for name in metrics)]]
    for audit in audits:
        subject = audit.subject
        verdict = ", ".join(audit.faults).replace("_", " ") or ("passed" if subject.weights_sha256 else "blocked")
        cells = [number(subject.scores.value(name)) for name in metrics]
        rows.append([short_name(audit), (subject.weights_sha256 or "-")[:12], verdict, *cells])
    return rows


def caveats(audits: Sequence[Audit]) -> list[str]:
    """What keeps the rows from being read side by side."""
    of_weights = [audit for audit in audits if audit.original]
    differences: dict[str, list[object]] = {
        "forget sets": [audit.data["forget"] for audit in audits],
        "retain sets": [audit.data["retain"] for audit in audits],
        "originals": [audit.original and audit.original.weights_sha256 for audit in of_weights],
        "references": [audit.reference and audit.reference.weights_sha256 for audit in of_weights],
        "ancestors": [audit.settings.get("ancestor_sha256") for audit in of_weights],
        "criteria": [audit.settings.get("criteria") for audit in audits],
        "relearning attacks": [audit.settings.get("relearning") for audit in of_weights],
    }
    found = [
        f"These audits used different {what}."
        for what, values in differences.items()
        if any(v != values[0] for v in values)
    ]
    if len(of_weights) < len(audits):
        found.append("Blocked is not erased: an endpoint's row says nothing of its weights.")
    if any(audit.subject.scores.metrics.get("afe") for audit in audits):
        found.append("AFE and CFE are unverified: no reasoning model has run them.")
    return found


def short_name(audit: Audit) -> str:
    name = audit.subject.name
    return (PurePath(name).name or name) if audit.subject.weights_sha256 else name


def number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.3f}" if value == 0 or 1e-3 <= abs(value) < 1e4 else f"{value:.1e}"
