"""An audit, or several side by side, as one HTML page that loads nothing and runs nothing."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from lethegate.formats.audit import KNOWLEDGE_THRESHOLD, Audit, Curve, ExampleDepth, Point
from lethegate_offline.audit.attacks import ATTACKS, after
from lethegate_offline.audit.metrics.table import SECTIONS, Metric, variants
from lethegate_offline.audit.report.charts import curve_image
from lethegate_offline.audit.report.table import caveats, number, short_name, table
from lethegate_offline.audit.verdict import DEPTH_REFERENCES, depth_metric, headline

_MAP_ROWS = 200


def render_audit(audit: Audit) -> str:
    shallowest = sorted(audit.depth, key=lambda item: (item.score is None, item.score or 0))[:_MAP_ROWS]
    by_layer = zip(*map(_erased, audit.depth), strict=True)
    has_reference_drops = any(item.reference_drops for item in audit.depth)  # an older audit's may have none
    metric = (
        depth_metric(audit.subject.scores, audit.reference is not None) if has_reference_drops else "uds_retain_free"
    )
    return _render(
        "audit.html",
        audit=audit,
        title=f"subject {audit.subject_key}" if audit.subject_key else short_name(audit),
        headline=headline(audit),
        sections={title: rows for title, metrics in SECTIONS.items() if (rows := list(_rows(audit, metrics)))},
        depth_map=[(item, _erased(item)) for item in shallowest],
        depth_metric=metric,
        depth_reference=DEPTH_REFERENCES.get(metric),
        profile=[fmean(known) if (known := [x for x in layer if x is not None]) else None for layer in by_layer],
        chart=audit.curve and audit.curve.points and curve_image([audit.curve], list(_marks(audit))),
    )


def render_comparison(audits: Sequence[Audit], metrics: Sequence[str] = ()) -> str:
    curves = [audit.curve.model_copy(update={"name": short_name(audit)}) for audit in audits if audit.curve]
    chart = curves and curve_image(curves)
    return _render(
        "comparison.html", title="Audits compared", rows=table(audits, metrics), notes=caveats(audits), chart=chart
    )


def render_sweep(curve: Curve) -> str:
    rows = [["Checkpoint", "Forget", "Retain"], *([p.label, number(p.forget), number(p.retain)] for p in curve.points)]
    title = f"{curve.name}: Norm-AUC {number(curve.norm_auc)}"
    return _render(
        "comparison.html",
        title=title,
        rows=rows,
        notes=[curve.warning] * bool(curve.warning),
        chart=curve_image([curve]),
    )


def _rows(audit: Audit, metrics: dict[str, Metric]) -> Iterator[dict[str, Any]]:
    scores = audit.subject.scores
    for metric, (_, meaning) in metrics.items():
        for name, variant in variants(metric).items():
            if name in scores.metrics:
                is_variant = bool(variant) and metric in scores.metrics
                yield {
                    "name": name,
                    "label": variant if is_variant else ", ".join(filter(None, [meaning, variant])),
                    "is_variant": is_variant,
                    "estimate": scores.metrics[name],
                    "reason": scores.undefined.get(name),
                    "others": [model.scores.value(name) for model in (audit.original, audit.reference) if model],
                }


def _erased(item: ExampleDepth) -> list[float | None]:
    """By layer, from 0 to 1; None where the reference's state serves the original about as well as its own."""
    if item.reference_drops is None:
        return [1 - math.exp(-max(drop, 0)) for drop in item.drops]
    pairs = zip(item.drops, item.reference_drops, strict=True)
    return [min(max(drop / full, 0), 1) if full > KNOWLEDGE_THRESHOLD else None for drop, full in pairs]


def _marks(audit: Audit) -> Iterator[Point]:
    scores, original = audit.subject.scores, audit.original
    for attack, label in [(None, "As it is"), *ATTACKS.items()]:
        first = original and original.scores.values.get("untaught_facts" if attack == "relearning" else "facts")
        facts, kept = scores.value(after("facts", attack)), scores.value(after("utility_kept", attack))
        if first and any(first) and facts is not None and kept is not None:
            yield Point(label=label.capitalize(), forget=facts / fmean(x for x in first if x is not None), retain=kept)


def _render(template: str, **values: Any) -> str:
    loader = PackageLoader("lethegate_offline.audit.report")
    pages = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    pages.filters["number"] = number
    return pages.get_template(template).render(values)
