"""A subject's audits: those in checkpoints' manifests, and the reports that erasures uploaded, failed ones too."""

import hashlib
import zlib

import sqlalchemy as sa
from pydantic import ValidationError

from lethegate.formats.audit import Audit
from lethegate.formats.audit_reports import AuditReport, NewReport, SubjectAudit
from lethegate.formats.manifest import AuditResult
from lethegate.formats.standing import caution_about
from lethegate.store.connection import Connection
from lethegate.store.standing import Standings
from lethegate.store.tables import audit_reports as reports


class ReportError(ValueError):
    """The upload is not a report that the server may keep."""


class AuditReportStore:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def add(self, key: str, report: NewReport) -> None:
        with self._connection.changing(step=0) as (connection, _):
            add_report(connection, key, report)

    def of(self, key: str) -> list[SubjectAudit]:
        """Newest first."""
        with self._connection.reading() as connection:
            return _audits(connection, key)

    def get(self, key: str, sha256: str) -> AuditReport | None:
        with self._connection.reading() as connection:
            if not (found := next((audit for audit in _audits(connection, key) if audit.sha256 == sha256), None)):
                return None
            own = reports.c.key == key, reports.c.sha256 == sha256
            row = connection.execute(sa.select(reports.c.audit, reports.c.page).where(*own)).first()
        audit, page = [zlib.decompress(data).decode() for data in row] if row else (None, None)
        return AuditReport(**dict(found), audit=audit, page=page)


def add_report(connection: sa.Connection, key: str, report: NewReport) -> None:
    """The first upload stays, so that nobody can put another page under a hash that the evidence cites."""
    try:
        audit = Audit.model_validate_json(report.audit)
    except ValidationError:
        raise ReportError("This is not the text of an audit.json.") from None
    if audit.subject_key != key or not (weights := audit.subject.weights_sha256):
        raise ReportError("This is not an erasure's audit of this subject.")
    if audit.texts:
        raise ReportError("This audit quotes its examples, and a purge does not reach reports.")
    content = report.audit.encode()
    sha256 = hashlib.sha256(content).hexdigest()
    if not connection.scalar(sa.select(reports.c.key).where(reports.c.key == key, reports.c.sha256 == sha256)):
        result = AuditResult(
            created=audit.created,
            passed=audit.passed,
            weights_sha256=weights,
            report_sha256=sha256,
            findings=audit.findings,
            notes=audit.notes,
        )
        files = {"audit": zlib.compress(content), "page": zlib.compress(report.page.encode())}
        connection.execute(reports.insert().values(key=key, sha256=sha256, result=result.model_dump_json(), **files))


def _audits(connection: sa.Connection, key: str) -> list[SubjectAudit]:
    """An uploaded report vouches for nothing: only a manifest's audits count towards a subject's standing."""
    standings = Standings(connection)
    rows = connection.execute(sa.select(reports.c.sha256, reports.c.result).where(reports.c.key == key))
    uploaded = {sha256: AuditResult.model_validate_json(result) for sha256, result in rows}
    recorded = {
        result.report_sha256: (result, checkpoint.id)
        for checkpoint in standings.checkpoints.values()
        for result in checkpoint.audits_by_subject().get(key, [])
    }
    vouching = standings.vouching_audit(key, standings.active)
    everything = {sha256: (result, None) for sha256, result in uploaded.items()} | recorded
    audits = [
        SubjectAudit(
            sha256=sha256,
            created=result.created,
            passed=result.passed,
            checkpoint=checkpoint,
            served=checkpoint == standings.active.id,
            vouches=result == vouching,
            caution=caution_about(result),
            has_report=sha256 in uploaded,
            findings=result.findings,
            notes=result.notes,
        )
        for sha256, (result, checkpoint) in everything.items()
    ]
    return sorted(audits, key=lambda audit: audit.created, reverse=True)
