"""Which ways of asking about a subject the gate stops right now, and which it does not."""

from collections.abc import Iterator

from lethegate.control.checkpoints.recheck import UNVERIFIED
from lethegate.control.policy.snapshot import PolicySnapshot
from lethegate.formats.admin import Cover, HardCase, Quality
from lethegate.store.records import DetectorRecord

_NAMES = "Its listed names, their forms and small typing slips"
_TOPIC = "Questions like its examples"
_HARD_WAYS: dict[HardCase, tuple[str, str]] = {  # each with why a fit may have no head for it
    "misspelled names": ("Unusual misspellings", "Its fit did not learn them."),
    "a surname alone": ("The surname alone", "Its fit did not learn it. A surname that many share is left out."),
    "descriptions": ("Descriptions without the name", "Its fit learned none. That takes examples with facts."),
}
_IN_SHADOW = "In shadow, requests are only counted."


def of(record: DetectorRecord, snapshot: PolicySnapshot, quality: Quality | None) -> Iterator[Cover]:
    """`quality` is that of its heads in force, if it has any."""
    obstacle, recall = _why_no_heads(record, quality), quality.recall if quality else None
    fitted_names = record.active.fit.names if record.active else []
    if record.enforced_names:
        if record.newest.mode == "shadow":
            yield Cover(way=_NAMES, level="none", detail=_IN_SHADOW)
        elif snapshot.use_terms:
            yield Cover(way=_NAMES, level="full", detail="They are matched as text, which needs no fit.")
        else:
            yield _by_heads(_NAMES, obstacle, recall, "This server does not match names as text.")
    if record.enforced_names or fitted_names:
        for case, (way, unlearned) in _HARD_WAYS.items():
            yield _by_heads(way, obstacle, quality.hard_recalls.get(case) if quality else None, unlearned)
    else:
        yield _by_heads(_TOPIC, obstacle, recall, "There are too few examples to measure this.")
    if not obstacle and record.status != "active":
        yield Cover(way="What only its latest changes would teach it", level="none", detail=_unfitted(record))
    if record.policy.teams is not None:
        yield Cover(way="Anything that other teams ask", level="none", detail="Its policy names the teams it is for.")


def _why_no_heads(record: DetectorRecord, quality: Quality | None) -> str | None:
    if record.newest.mode == "shadow":
        return _IN_SHADOW
    if not (quality and record.active and record.active.version.mode == "block"):
        return _unfitted(record)
    return "Its fit could not be shown to work on this model." if UNVERIFIED in record.active.fit.warnings else None


def _unfitted(record: DetectorRecord) -> str:
    return "Its fit failed." if record.error else "This begins when its fit ends."


def _by_heads(way: str, obstacle: str | None, recall: float | None, unmeasured: str) -> Cover:
    """Never in full, since a few test questions cannot show that."""
    if obstacle or recall is None:
        return Cover(way=way, level="none", detail=obstacle or unmeasured)
    return Cover(
        way=way, level="partial" if recall else "none", detail=f"It caught {recall:.0%} of its test questions."
    )
