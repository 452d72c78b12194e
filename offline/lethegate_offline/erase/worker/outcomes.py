"""Turns an erasure's result into each job's own, in words for someone who has only the console."""

import re
from collections.abc import Sequence

from lethegate.formats.erasure_jobs import MAX_REASON_CHARACTERS, FailedAttempt, JobResult
from lethegate_offline.erase.results import Attempt, Erasure

_SENTENCE_END = re.compile(r"(?<=[.?])\s+")
_FOR_A_TERMINAL = re.compile(r"`lethegate|\s--\w")


def job_results(erasure: Erasure, audited: Sequence[str]) -> dict[str, JobResult]:
    """By key. `audited` has the subjects of an edit that passed.

    If a batch fails, those whose own audit failed last are tried alone, and the rest together again.
    """
    results = {key: JobResult(outcome="audited") for key in audited}
    last = erasure.attempts[-1].reports if erasure.attempts else {}
    to_blame = {key for key in erasure.edited if key in last and last[key].faults} or set(erasure.edited)
    for own in erasure.subjects.values():
        if own.outcome != "stopped":
            results[own.key] = JobResult(outcome="already_erased" if own.outcome == "erased" else "nothing_to_erase")
        elif own.key in erasure.edited and own.key not in to_blame:
            results[own.key] = JobResult(outcome="held_back")
        else:
            results[own.key] = failure(own.reason or "", own.key in erasure.edited and len(erasure.edited) > 1)
    return {key: own.model_copy(update={"attempts": failed_attempts(erasure, key)}) for key, own in results.items()}


def failure(reason: str, retry_alone: bool = False) -> JobResult:
    return JobResult(outcome="failed", reason=_plain(reason), retry_alone=retry_alone)


def failed_attempts(erasure: Erasure, key: str) -> list[FailedAttempt]:
    return [
        FailedAttempt(
            number=number,
            method=attempt.method,
            reasons=[_plain(reason) for reason in _reasons(attempt, key, erasure.edited)],
            report_sha256=own.sha256 if (own := attempt.reports.get(key)) else None,
        )
        for number, attempt in enumerate(erasure.attempts, 1)
        if attempt.faults and key in erasure.edited
    ]


def _reasons(attempt: Attempt, key: str, batch: Sequence[str]) -> list[str]:
    if (own := attempt.reports.get(key)) and own.faults:
        return [own.headline, *own.faults]
    whose = {True: "another subject in the same edit", False: "a subject who was erased earlier"}
    others = [
        f"The audit of {whose[other in batch]} did not pass. {report.headline}"
        for other, report in attempt.reports.items()
        if report.faults
    ]
    return list(dict.fromkeys(others))[:10] or attempt.faults


def _plain(message: str) -> str:
    """Without advice about commands and flags."""
    first, *rest = _SENTENCE_END.split(message.replace("\0", ""))
    return " ".join([first, *(one for one in rest if not _FOR_A_TERMINAL.search(one))])[:MAX_REASON_CHARACTERS]
