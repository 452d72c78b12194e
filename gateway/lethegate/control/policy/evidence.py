"""Gathers a subject's evidence and signs it. Only what the server has put together itself is ever signed."""

import asyncio
import os

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from lethegate.control.checkpoints.checkpoint_service import CheckpointService
from lethegate.control.decisions.recorder import Recorder
from lethegate.control.fleet.membership import Fleet
from lethegate.control.policy import report
from lethegate.control.policy.checks import RejectedError
from lethegate.control.policy.registry import Registry
from lethegate.control.policy.subjects import Subjects
from lethegate.evidence import signing
from lethegate.evidence.assembly import assemble
from lethegate.evidence.export import Export
from lethegate.evidence.protection import replay
from lethegate.evidence.timeline import entries
from lethegate.formats.checkpoints import Replica, ReplicaList
from lethegate.formats.evidence import Evidence, PublicKey, Timeline
from lethegate.formats.state_dir import SIGNING_KEY_VARIABLE
from lethegate.store.database import Database
from lethegate.store.signing_key import stored_signing_key

_MOST_READINGS = 5


def signing_key(database: Database) -> Ed25519PrivateKey:
    if given := os.environ.get(SIGNING_KEY_VARIABLE):
        return signing.read_private_key(given, SIGNING_KEY_VARIABLE)
    return signing.read_private_key(stored_signing_key(database.connection, signing.new_private_pem()), "The database")


class EvidenceService:
    def __init__(
        self,
        registry: Registry,
        fleet: Fleet,
        subjects: Subjects,
        checkpoint_service: CheckpointService,
        recorder: Recorder,
        key: Ed25519PrivateKey,
        tap_layer: int,
    ) -> None:
        self._registry, self._fleet, self._database = registry, fleet, registry.database
        self._subjects, self._checkpoint_service = subjects, checkpoint_service
        self._recorder, self._key, self._tap_layer = recorder, key, tap_layer

    @property
    def public_key(self) -> PublicKey:
        key = self._key.public_key()
        return PublicKey(pem=signing.public_pem(key), fingerprint=signing.fingerprint(key))

    async def export(self, name: str) -> Export:
        return await asyncio.to_thread(Export.of, await self.gather(name), self._key)

    async def timeline(self, name: str) -> Timeline:
        """Cheap enough to poll, unlike the whole evidence, which hashes every event again."""
        key = (await self._subjects.get(name)).key
        steps = replay((await self._subjects.history(key)).events, self._registry.use_terms)
        edited_in = {one.id for one in (await self._checkpoint_service.described()).values() if key in one.edited}
        return Timeline(entries=list(entries(steps, edited_in)))

    async def gather(self, name: str) -> Evidence:
        await self._fleet.refresh()  # another replica may have just registered the subject
        key = (await self._subjects.get(name)).key
        events = (await self._subjects.history(key)).events
        for _ in range(_MOST_READINGS):
            await self._fleet.refresh()
            snapshot, state = self._registry.snapshot, self._fleet.state
            subject, listing = await self._subjects.get(key), await self._checkpoint_service.listing(self._tap_layer)
            # A swap between two of these readings would pair one checkpoint's verdict with another's hash.
            before, events = events, (await self._subjects.history(key)).events
            if events == before:
                break
        else:
            raise RejectedError("The subject kept changing while its evidence was gathered. Try again.", status=409)
        await self._recorder.flush()
        record = snapshot.records.get(subject.id) if subject.id else None
        replicas = [Replica(**member.model_dump()) for member in state.members]
        return await asyncio.to_thread(
            lambda: assemble(
                subject,
                report.describe(record, snapshot.policy, None) if record else None,
                listing,
                ReplicaList(policy_version=state.version, replicas=replicas),
                events,
                listed_terms=self._registry.use_terms,
                requests=self._database.decisions.counts()[key],
                history=self._database.history.check(),
            )
        )
