"""Admin bodies for a subject's audits and their reports. They know a subject by the key alone."""

from datetime import datetime

from pydantic import BaseModel, ConfigDict, Field

from lethegate.formats.manifest import Finding

MAX_REPORT_CHARACTERS = 8 * 2**20


class NewReport(BaseModel):
    model_config = ConfigDict(extra="forbid")

    audit: str = Field(max_length=MAX_REPORT_CHARACTERS, description="The text of `audit.json`, unchanged.")
    page: str = Field(max_length=MAX_REPORT_CHARACTERS, description="The text of `report.html`.")


class SubjectAudit(BaseModel):
    sha256: str = Field(description="Of its `audit.json`, as the evidence cites it.")
    created: datetime
    passed: bool
    checkpoint: str | None = Field(description="Null for an edit that was discarded, or is no longer stored.")
    served: bool = Field(description="Whether it examined the weights that are served now.")
    vouches: bool = Field(description="Whether it is the audit by which the subject is erased now.")
    caution: str | None = Field(description="Set if it passed, and judged exact words only.")
    has_report: bool
    findings: list[Finding]
    notes: list[str]


class SubjectAudits(BaseModel):
    audits: list[SubjectAudit] = Field(description="Newest first.")


class AuditReport(SubjectAudit):
    audit: str | None = Field(description="The text of `audit.json`, if the server was sent it.")
    page: str | None = Field(description="HTML that a client uploaded. Show it only where it can run no script.")
