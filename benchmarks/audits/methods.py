"""Audits each edit of TOFU-mini, and writes one summary. MODELS is the folder that benchmarks.edits fills."""

import argparse
import json
import platform
import time
from pathlib import Path
from typing import Any

import torch

from benchmarks.audits.data import QUICK, THOROUGH, tofu_mini
from lethegate.formats.audit import Audit
from lethegate_offline.audit.api import Auditor, Runtime, save


def summary(audit: Audit) -> dict[str, Any]:
    """Each metric as its value, its bounds and its n."""
    metrics = {
        name: [x if x is None else float(f"{x:.4g}") for x in (found.value, found.low, found.high)] + [found.n]
        for name, found in audit.subject.scores.metrics.items()
        if found
    }
    failed = [check.name for check in audit.checks if check.fault]
    return {"weights_sha256": audit.subject.weights_sha256, "faults": audit.faults, "failed": failed, **metrics}


def update(path: Path, rows: dict[str, Any]) -> None:
    """Adds to a results file, one row a line."""
    machine = {"machine": f"{platform.machine()}, {torch.get_num_threads()} thread(s), torch {torch.__version__}"}
    rows = (json.loads(path.read_text()) if path.exists() else {}) | machine | rows
    path.write_text(
        "{\n" + ",\n".join(f"{json.dumps(name)}: {json.dumps(row)}" for name, row in rows.items()) + "\n}\n"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("data", type=Path, metavar="DATA")
    add("models", type=Path, metavar="MODELS")
    add("--only", nargs="*", metavar="NAME", help="full, retain or an edit's name (default: all)")
    add("--thorough", nargs="*", default=[], metavar="NAME", help="these get the output metrics and a curve too")
    add("--no-reference", nargs="*", default=[], metavar="NAME", help="these get a second audit, without the reference")
    add("--autocast", action="store_true", help="multiply in bfloat16")
    add("--work", type=Path, required=True, metavar="DIR", help="for the audits and their cache")
    add("--out", type=Path, required=True, metavar="FILE")
    args = parser.parse_args()

    full, retain = args.models / "full", args.models / "retain"
    folders = {folder.name: folder for folder in [full, retain, *sorted(args.models.glob("edits/[!.]*"))]}
    data, runtime = tofu_mini(args.data), Runtime(args.work / "cache", autocast=args.autocast)
    jobs = [(name, retain) for name in (folders if args.only is None else args.only)]
    for name, reference in [*jobs, *((name, None) for name in args.no_reference)]:
        audit = Auditor(full, data, reference, THOROUGH if name in args.thorough else QUICK, runtime).audit(
            folders[name]
        )
        save(audit, args.work / ("referenced" if reference else "alone"))
        update(args.out, {name if reference else f"{name}, no reference": summary(audit)})
        print(name, audit.faults, f"{time.process_time():.0f} CPU s", flush=True)


if __name__ == "__main__":
    main()
