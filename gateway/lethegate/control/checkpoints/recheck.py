"""Before a swap: gives every detector heads for the new weights, and finds the subjects that it would expose."""

import asyncio
from dataclasses import replace

import torch
from torch import Tensor

from lethegate.control.fitting.fit_process import RemoteFitter
from lethegate.control.policy.recall import LOW_RECALL
from lethegate.control.policy.registry import Registry
from lethegate.control.policy.snapshot import PolicySnapshot
from lethegate.detectors.errors import FitError
from lethegate.detectors.scoring.calibration import DetectorHeads, policy_thresholds
from lethegate.formats.fit import Fit
from lethegate.store.database import Database
from lethegate.store.records import ActiveFit, DetectorRecord

UNVERIFIED = "Its heads were made for other weights, and could be neither confirmed on these nor refitted."

_LEAST_KEPT = 0.95  # of the texts that a head triggers on today


async def recheck(
    registry: Registry, old: RemoteFitter, new: RemoteFitter, fingerprint: str, checkpoint: str
) -> PolicySnapshot:
    """Stores the heads beside those in force, and returns the policy as the new weights would have it."""
    if (staged := await registry.stage(fingerprint)) is None:
        return registry.snapshot  # nothing up to the tap differs
    traffic = registry.samples.active
    for record in staged.records.values():
        if record.active is None:
            continue
        fit, refit = record.active.fit, False
        if fit.fingerprint == fingerprint and UNVERIFIED not in fit.warnings:  # confirmed on these weights before
            if staged.suits(fit):
                continue
            fit = await new.recalibrate(fit, traffic)
        elif (now := registry.records.get(record.id)) and now.active and not registry.snapshot.is_stale(now):
            fit, refit = await _moved(registry, now, now.active, old, new)
        else:
            continue
        await registry.add_fit(record, fit, checkpoint, refit)
    return await registry.stage(fingerprint) or registry.snapshot


def exposed(database: Database, snapshot: PolicySnapshot, leaving: str, target: str) -> list[str]:
    """Keys of the subjects that would be neither erased nor verifiably blocked. One that was erased counts even if
    its detector has since been deleted, put in shadow or left to some teams."""
    wanted = {record.key for record in snapshot.records.values() if record.newest.mode == "block"}
    # An earlier release may have left a change to shadow waiting for a fit.
    in_force = [r for r in snapshot.records.values() if _is_in_force(snapshot, r) and r.newest.mode == "block"]
    for_some = {record.key for record in in_force if record.policy.teams is not None}
    for_all = {record.key for record in in_force} - for_some
    with database.standings() as standings:
        return sorted(standings.uncovered(wanted - for_some, leaving, target) - for_all)


def is_blocked(snapshot: PolicySnapshot, record: DetectorRecord) -> bool:
    """For every caller, but for exempt keys."""
    return record.policy.teams is None and _is_in_force(snapshot, record)


def _is_in_force(snapshot: PolicySnapshot, record: DetectorRecord) -> bool:
    if (active := record.active) and active.version.mode == "block":
        return snapshot.suits(active.fit) and UNVERIFIED not in active.fit.warnings
    return snapshot.use_terms and record.newest.mode == "block" and bool(record.newest.names)


async def _moved(
    registry: Registry, record: DetectorRecord, active: ActiveFit, old: RemoteFitter, new: RemoteFitter
) -> tuple[Fit, bool]:
    """The heads for the new weights, and whether they had to be refitted."""
    traffic, was_verified = registry.samples.active, UNVERIFIED not in active.fit.warnings
    carried = await new.recalibrate(active.fit, traffic)
    forget_set = (await asyncio.to_thread(registry.database.forget_sets, record.key)).get(active.version.number)
    if forget_set is not None and not record.purged:

        async def triggers(fitter: RemoteFitter, fit: Fit) -> Tensor:
            (alone,) = policy_thresholds([DetectorHeads(fit.heads, True, active.version.topic_budget)], registry.budget)
            return await fitter.example_peaks(fit, forget_set) > torch.tensor(alone)[:, None]

        before, after = await triggers(old, active.fit), await triggers(new, carried)
        holds = before.any() and ((before & after).sum(1) >= _LEAST_KEPT * before.sum(1)).all()
        # Only a refit promises that reported false refusals still pass.
        if holds and was_verified and not forget_set.false_refusals:
            return carried, False
        try:
            refitted = await new.fit(forget_set, traffic)
        except FitError:
            pass
        else:
            caught, caught_before = (await triggers(new, refitted)).any(0), before.any(0)
            works = caught.any() and (caught & caught_before).sum() >= LOW_RECALL * caught_before.sum()
            return (refitted if works else _unverified(refitted)), True
    return _unverified(carried), False


def _unverified(fit: Fit) -> Fit:
    return replace(fit, warnings=list(dict.fromkeys([*fit.warnings, UNVERIFIED])))
