"""Whether a subject is erased from the served weights, in the words that every reader is shown."""

from typing import Literal

from pydantic import BaseModel, Field

from lethegate.formats.audit import MEANING_CHECK
from lethegate.formats.manifest import AuditResult

Verdict = Literal[
    "erased", "facts_changed", "facts_unknown", "inherited", "unnamed", "failed", "not_served", "unaudited", "unedited"
]

EXACT_WORDS_ONLY = "judged exact words only, so the model may still give the same facts in other words."

_SUMMARIES: dict[Verdict, str] = {
    "erased": "Erased, by the measure of its audit: the served model was edited for this subject, and passed.",
    "facts_changed": "Not shown to be erased. The forget set has changed since its audit.",
    "facts_unknown": "Not shown to be erased. Nothing shows that its audit was of the facts that the server last held.",
    "inherited": "Not shown to be erased. An earlier checkpoint passed its audit; the served weights have had none.",
    "unnamed": "Not shown to be erased. The served weights passed an audit that does not say whom it examined.",
    "failed": "Not erased. The served weights failed an audit, and have passed none that names this subject since.",
    "not_served": "Not erased. An edit passed its audit, and is not being served.",
    "unaudited": "Not erased. An edit exists, and has no passing audit that names this subject.",
    "unedited": "Not erased. The weights have not been edited for this subject.",
}


class Standing(BaseModel):
    erased: bool = Field(
        description="Whether the served weights passed an audit of the subject's present facts, and failed none since."
    )
    verdict: Verdict
    summary: str = Field(description="The verdict in plain words.")
    caution: str | None = Field(description="Set if it is erased by an audit that judged exact words only.")
    audit: AuditResult | None = Field(description="The audit by which it is erased.")

    @staticmethod
    def of(verdict: Verdict, audit: AuditResult | None) -> "Standing":
        caution = caution_about(audit) if audit else None
        return Standing(
            erased=verdict == "erased", verdict=verdict, summary=_SUMMARIES[verdict], caution=caution, audit=audit
        )


def caution_about(audit: AuditResult) -> str | None:
    return f"The audit {EXACT_WORDS_ONLY}" if audit.passed and not judged_meaning(audit) else None


def judged_meaning(audit: AuditResult) -> bool:
    return any(finding.check == MEANING_CHECK for finding in audit.findings)
