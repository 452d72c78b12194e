"""The calls of release 0.1. The server now gathers and signs evidence, with `lethegate.evidence`."""

from pathlib import Path

from lethegate.client import AdminClient
from lethegate.evidence.assembly import NOT_CLAIMED, assemble
from lethegate.evidence.audits import audit_cautions
from lethegate.evidence.export import PAGE_FILE, Export
from lethegate.evidence.page import render
from lethegate.formats.evidence import Evidence

__all__ = ["NOT_CLAIMED", "PAGE_FILE", "assemble", "audit_cautions", "gather", "render", "save"]


def gather(client: AdminClient, subject_id: str) -> Evidence:
    return client.get_evidence(subject_id)


def save(evidence: Evidence, out: Path) -> Path:
    """Unsigned."""
    return Export.of(evidence, None).save(out)
