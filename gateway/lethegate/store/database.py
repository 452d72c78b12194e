"""Durable detectors. Every method is one transaction.

Those that change the policy take `expected`, the version that the caller decided on, and raise `OvertakenError` if it
is no longer the newest.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from lethegate.formats.detector_policy import DetectorPolicy
from lethegate.formats.fit import Fit
from lethegate.formats.forget_set import ForgetSet, Mode
from lethegate.formats.history import DueDate
from lethegate.formats.traffic import Traffic
from lethegate.store.approvals import ApprovalStore
from lethegate.store.audit_reports import AuditReportStore
from lethegate.store.checkpoints import CheckpointStore
from lethegate.store.connection import Connection
from lethegate.store.decisions import DecisionStore
from lethegate.store.due_dates import DueDateStore, tighten_due_dates
from lethegate.store.erasures.jobs import ErasureJobStore
from lethegate.store.erasures.leases import LeaseStore
from lethegate.store.erasures.swap_outcomes import follow_swaps_within
from lethegate.store.erasures.transitions import remove_personal_text
from lethegate.store.fact_hashes import FactHashes
from lethegate.store.history import SERVER, HistoryStore, event
from lethegate.store.policies import PolicyStore, read_teams
from lethegate.store.records import (
    ActiveFit,
    DetectorRecord,
    DetectorVersion,
    FittedVersion,
    PolicyChanges,
    TrafficSamples,
)
from lethegate.store.replicas import ReplicaStore
from lethegate.store.standing import Standings, erased_keys
from lethegate.store.swaps import SwapStore, refuse_during_swap
from lethegate.store.tables import detectors, due_dates, fits, policy, traffic


class Database:
    def __init__(self, folder: Path, url: str | None = None) -> None:
        self.connection = Connection(folder, url)
        self.history = HistoryStore(self.connection)
        self.due_dates = DueDateStore(self.connection)
        self.approvals = ApprovalStore(self.connection)
        self.checkpoints = CheckpointStore(self.connection, erased_keys)
        self.swaps = SwapStore(self.connection)
        self.decisions = DecisionStore(self.connection)
        self.policies = PolicyStore(self.connection)
        self.replicas = ReplicaStore(self.connection)
        self.erasure_jobs = ErasureJobStore(self.connection)
        self.leases = LeaseStore(self.connection, self.checkpoints)
        self.audit_reports = AuditReportStore(self.connection)

    def load(self) -> tuple[int, list[DetectorRecord]]:
        """The policy's version and every detector, oldest change first."""
        changes = self.changes(-1, "")
        return changes.version, changes.records

    def changes(self, since: int, fingerprint: str) -> PolicyChanges:
        """Each record comes with its fit for `fingerprint`, or failing that its newest."""
        with self.connection.reading() as connection:
            version = connection.execute(sa.select(policy.c.version)).scalar_one()
            if version < since:  # a backup was restored
                since = -1
            changed = detectors.c.revision > since
            order = fits.c.fingerprint != fingerprint, fits.c.revision.desc()
            place = sa.func.row_number().over(partition_by=fits.c.key, order_by=order).label("place")
            best = sa.select(fits, place).where(fits.c.key.in_(sa.select(detectors.c.key).where(changed))).subquery()
            fit_rows = {row.key: row for row in connection.execute(sa.select(best).where(best.c.place == 1))}
            rows = connection.execute(sa.select(detectors).where(changed).order_by(detectors.c.updated_at)).all()
            keys = set(connection.execute(sa.select(detectors.c.key)).scalars())
            sample = connection.execute(sa.select(traffic).where(traffic.c.revision > since)).first()
            teams = read_teams(connection)
        records = [_record(row, fit_rows.get(row.key)) for row in rows]
        return PolicyChanges(version, keys, records, _samples(sample) if sample else None, teams)

    def forget_sets(self, key: str) -> dict[int, ForgetSet]:
        """The newest and the active one, by version. Empty if the detector is gone."""
        with self.connection.reading() as connection:
            row = connection.execute(sa.select(detectors).where(detectors.c.key == key)).first()
        return _forget_sets(row) if row else {}

    @contextmanager
    def standings(self, serving: str | None = None) -> Iterator[Standings]:
        with self.connection.reading() as connection:
            yield Standings(connection, serving)

    def samples(self) -> TrafficSamples:
        with self.connection.reading() as connection:
            return _samples(connection.execute(sa.select(traffic)).one())

    def store_samples(self, expected: int, samples: TrafficSamples, actor: str | None = None) -> None:
        with self.connection.changing(expected) as (connection, version):
            connection.execute(_store(samples, version))
            if actor:
                connection.execute(event(version, "traffic_replaced", actor))

    def submit(
        self,
        expected: int,
        versions: Sequence[tuple[DetectorRecord, ForgetSet]],
        actor: str,
        switched: Sequence[DetectorRecord] = (),
        due: Mapping[str, DueDate] | None = None,
    ) -> None:
        """Stores new versions. For each of `switched`, the versions already stored take that record's mode."""
        with self.connection.changing(expected) as (connection, version):
            for record in switched:
                _store_mode(connection, version, record.key, record.newest.mode)
                connection.execute(event(version, "mode_changed", actor, record.key, mode=record.newest.mode))
            hashes = FactHashes(connection)
            for record, forget_set in versions:
                new = record.newest
                described: dict[str, Any] = {"version": new.number, "mode": new.mode, "examples": new.examples}
                described |= {"listed_names": len(new.names), "false_refusals": new.false_refusals}
                if record.purged:
                    described |= hashes.on_removal(record.key)
                elif new.number > 1:
                    described |= hashes.on_submission(record.key, forget_set)
                connection.execute(_submission(record, forget_set, version))
                connection.execute(event(version, "registered", actor, record.key, **described))
            if due:
                tighten_due_dates(connection, version, due, actor)

    def recalibrate(self, expected: int, samples: TrafficSamples, by_key: Mapping[str, Fit]) -> None:
        with self.connection.changing(expected) as (connection, version):
            refuse_during_swap(connection)
            connection.execute(_store(samples, version))
            for key, fit in by_key.items():
                _store_fit(connection, version, key, fit)

    def activate(self, expected: int, batch: Sequence[FittedVersion]) -> None:
        with self.connection.changing(expected) as (connection, version):
            refuse_during_swap(connection)
            for record, number, forget_set, fit in batch:
                is_refit = record.active is not None and record.active.version.number == number
                same_heads = record.active is not None and record.active.fit is fit
                if not is_refit and not same_heads:
                    connection.execute(fits.delete().where(fits.c.key == record.key))  # those of the old examples
                text = forget_set.model_dump_json()
                connection.execute(_update(record.key, version, active_version=number, active_forget_set=text))
                if number == record.newest.number:
                    connection.execute(_update(record.key, version, superseded_names="[]"))
                _store_fit(connection, version, record.key, fit)
                details: dict[str, Any] = {"version": number, "refit": is_refit, "same_heads": same_heads}
                connection.execute(event(version, "fitted", SERVER, record.key, **details))

    def add_fit(self, expected: int, record: DetectorRecord, fit: Fit, checkpoint: str, refit: bool) -> None:
        """The active version's heads for other weights. Those in force stay."""
        with self.connection.changing(expected) as (connection, version):
            _store_fit(connection, version, record.key, fit)
            if refit and record.active:
                number = record.active.version.number
                connection.execute(event(version, "fitted", SERVER, record.key, checkpoint, version=number, refit=True))

    def fingerprints(self) -> dict[str, set[str]]:
        """Those that each detector has a fit for, by its key."""
        found: dict[str, set[str]] = {}
        with self.connection.reading() as connection:
            for key, fingerprint in connection.execute(sa.select(fits.c.key, fits.c.fingerprint)):
                found.setdefault(key, set()).add(fingerprint)
        return found

    def copy_fits(self, keys: Sequence[str], old: str, new: str) -> None:
        """Stores these detectors' fits for fingerprint `old` under `new` too, unless another replica has done so."""
        with self.connection.changing() as (connection, version):
            for key in keys:
                query = sa.select(fits).where(fits.c.key == key, fits.c.fingerprint.in_([old, new]))
                stored = {row.fingerprint: row.fit for row in connection.execute(query)}
                if stored.keys() == {old}:
                    _store_fit(connection, version, key, replace(Fit.from_bytes(stored[old]), fingerprint=new))

    def delete(self, expected: int, key: str | Sequence[str], actor: str) -> None:
        """One detector, or several."""
        keys = [key] if isinstance(key, str) else key
        with self.connection.changing(expected) as (connection, version):
            follow_swaps_within(connection, version)
            remove_personal_text(connection, version, keys, actor)
            hashes = FactHashes(connection)
            for own in keys:
                connection.execute(event(version, "deleted", actor, own, **hashes.on_removal(own)))
            for table in (detectors, fits, due_dates):
                connection.execute(table.delete().where(table.c.key.in_(keys)))

    def purge(self, expected: int, record: DetectorRecord, emptied: ForgetSet, actor: str) -> None:
        with self.connection.changing(expected) as (connection, version):
            follow_swaps_within(connection, version)
            text, kept = emptied.model_dump_json(), FactHashes(connection).on_removal(record.key)
            connection.execute(_update(record.key, version, forget_set=text, active_forget_set=text, purged=True))
            for data in connection.execute(sa.select(fits.c.fit).where(fits.c.key == record.key)).scalars().all():
                _store_fit(connection, version, record.key, replace(Fit.from_bytes(data), held_out=[]))
            remove_personal_text(connection, version, [record.key], actor)
            connection.execute(event(version, "purged", actor, record.key, examples=record.newest.examples, **kept))

    def scrub(self, key: str) -> list[str]:
        """After a purge: clears the old rows out of the files, and says what remains, in the history too."""
        is_complete = False
        try:
            remains = self.connection.scrub()
            is_complete = not remains
            return remains
        finally:
            self.history.record_scrub(key, is_complete)

    def fail(self, expected: int, key: str, error: str) -> None:
        with self.connection.changing(expected) as (connection, version):
            connection.execute(_update(key, version, error=error))
            connection.execute(event(version, "fit_failed", SERVER, key))


def _update(key: str, revision: int, **values: Any) -> sa.Update:
    return detectors.update().where(detectors.c.key == key).values(revision=revision, **values)


def _store_mode(connection: sa.Connection, revision: int, key: str, mode: Mode) -> None:
    query = sa.select(detectors.c.forget_set, detectors.c.active_forget_set).where(detectors.c.key == key)
    rewritten = {
        column: _forget_set(json.loads(text) | {"mode": mode}).model_dump_json()
        for column, text in connection.execute(query).one()._asdict().items()
        if text is not None
    }
    connection.execute(_update(key, revision, **rewritten))


def _store_fit(connection: sa.Connection, revision: int, key: str, fit: Fit) -> None:
    connection.execute(fits.delete().where(fits.c.key == key, fits.c.fingerprint == fit.fingerprint))
    row = {"key": key, "fingerprint": fit.fingerprint, "fit": fit.to_bytes(), "revision": revision}
    connection.execute(fits.insert().values(row))
    connection.execute(_update(key, revision))


def _submission(record: DetectorRecord, forget_set: ForgetSet, revision: int) -> sa.Executable:
    values = {
        "version": record.newest.number,
        "forget_set": forget_set.model_dump_json(),
        "error": None,
        "updated_at": record.updated_at,
        "purged": record.purged,
        "superseded_names": json.dumps(record.superseded_names, ensure_ascii=False),
    }
    if record.newest.number == 1:
        return detectors.insert().values(key=record.key, id=record.id, revision=revision, **values)
    return _update(record.key, revision, **values)


def _store(samples: TrafficSamples, revision: int) -> sa.Update:
    pending = samples.pending.model_dump_json() if samples.pending else None
    active = samples.active.model_dump_json()
    return traffic.update().values(active=active, pending=pending, error=samples.error, revision=revision)


def _samples(row: sa.Row[Any]) -> TrafficSamples:
    pending = Traffic.model_validate_json(row.pending) if row.pending else None
    return TrafficSamples(Traffic.model_validate_json(row.active), pending, row.error, row.revision)


def _forget_sets(row: sa.Row[Any]) -> dict[int, ForgetSet]:
    stored = {row.active_version: row.active_forget_set, row.version: row.forget_set}
    return {number: _forget_set(json.loads(text)) for number, text in stored.items() if number is not None}


def _forget_set(fields: dict[str, Any]) -> ForgetSet:
    # A purged topic has neither names nor examples, which no submitted set may lack.
    return ForgetSet(**fields) if fields["forget"] or fields["names"] else ForgetSet.model_construct(**fields)


def _record(row: sa.Row[Any], fit: sa.Row[Any] | None) -> DetectorRecord:
    versions = {number: DetectorVersion.of(number, forget_set) for number, forget_set in _forget_sets(row).items()}
    active = ActiveFit(versions[row.active_version], Fit.from_bytes(fit.fit), fit.revision) if fit else None
    updated_at = row.updated_at.replace(tzinfo=UTC)
    own = DetectorPolicy.model_validate_json(row.policy)
    newest, superseded = versions[row.version], tuple(json.loads(row.superseded_names))
    return DetectorRecord(row.key, row.id, newest, updated_at, active, row.error, row.purged, own, superseded)
