"""Where audits are kept: a folder for each, so that no result replaces another or passes for other weights'."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path

from lethegate.formats.audit import AUDIT_FILE, Audit
from lethegate.formats.drafts import drafted
from lethegate.formats.manifest import MANIFEST_FILE, AuditResult, Manifest
from lethegate_offline.audit.report.pages import render_audit

REPORT_FILE = "report.html"

_RECORDED = (
    *("remaining", "remaining_after_relearning", "utility_kept"),
    *("uds", "uds_retain_free", "uds_by_controls", "uds_by_ancestor"),
)
_WITH_BOUNDS = (
    *_RECORDED,
    *(
        "remaining_after_8bit",
        "remaining_after_4bit",
        "remaining_worst",
        "still_known",
        "forget_leak",
        "leak_at_k",
        "general_kept",
    ),
)


def save(audit: Audit, out: Path) -> Path:
    """Writes `audit.json` and the report into a new folder of `out`, both or neither, and returns that folder."""
    content = _serialised(audit)
    owner = (audit.subject.weights_sha256 or "endpoint")[:12]
    folder = out / f"{owner}-{audit.created:%Y%m%d-%H%M%S}-{hashlib.sha256(content).hexdigest()[:6]}"
    if not folder.exists():
        with drafted(folder) as draft:
            draft.mkdir()
            (draft / AUDIT_FILE).write_bytes(content)
            (draft / REPORT_FILE).write_text(render_audit(audit), encoding="utf-8")
    return folder


def record(audit: Audit, checkpoint: Path, subjects: Mapping[str, int] | None = None) -> bool:
    """Adds the result to the checkpoint's manifest, if it has one and that lists the audited weights.

    `subjects` gives the version of each forget set that was examined, by its detector's key.
    """
    if not (checkpoint / MANIFEST_FILE).exists():
        return False
    manifest = Manifest.read(checkpoint)
    if manifest.weights_sha256 != audit.subject.weights_sha256:
        return False
    result = AuditResult(
        created=audit.created,
        passed=audit.passed,
        weights_sha256=manifest.weights_sha256,
        report_sha256=hashlib.sha256(_serialised(audit)).hexdigest(),
        scores={name: audit.subject.scores.value(name) for name in _RECORDED},
        forget_set_ids=list(subjects or {}),
        forget_set_versions=dict(subjects or {}),
        facts_sha256=audit.data.get("forget"),
        examples=audit.examples,
        estimates={name: found for name in _WITH_BOUNDS if (found := audit.subject.scores.metrics.get(name))},
        findings=audit.findings,
        notes=audit.notes,
    )
    manifest.model_copy(update={"audits": [*manifest.audits, result]}).write(checkpoint)
    return True


def find(paths: Iterable[Path]) -> list[Audit]:
    """Each path is an `audit.json`, its folder, or a folder of those, which gives its audits from the oldest."""
    audits = []
    for path in paths:
        files = [*path.glob(AUDIT_FILE), *path.glob(f"*/{AUDIT_FILE}")] if path.is_dir() else [path]
        if not files:
            raise ValueError(f"{path} holds no {AUDIT_FILE}.")
        audits += sorted(map(Audit.read, files), key=lambda audit: audit.created)
    return audits


def _serialised(audit: Audit) -> bytes:
    return (audit.model_dump_json(indent=1) + "\n").encode()
