"""Erasure jobs, with the changes to the policy and the weights that they call for. Workers do the rest."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from lethegate.control.checkpoints.checkpoint_service import CheckpointService
from lethegate.control.fleet.membership import Fleet
from lethegate.control.policy.checks import RejectedError
from lethegate.control.policy.registry import Registry
from lethegate.control.policy.subjects import Subjects
from lethegate.formats.checkpoints import Activation
from lethegate.formats.erasure_jobs import (
    DiscoveredFact,
    Discovery,
    ErasureJob,
    JobStatus,
    LeaseResult,
    Review,
    SwapApproval,
)
from lethegate.formats.facts import stated_facts
from lethegate.formats.forget_set import Exchange
from lethegate.store.folder import StateError

_POLL_SECONDS = 15


class Erasures:
    def __init__(self, registry: Registry, fleet: Fleet, subjects: Subjects, checkpoints: CheckpointService) -> None:
        self._registry, self._fleet, self._subjects, self._checkpoints = registry, fleet, subjects, checkpoints
        self._jobs, self._leases = registry.database.erasure_jobs, registry.database.leases
        self.counts: Counter[JobStatus] = Counter()  # this and the next are for a scrape, which reads no database
        self.workers = 0

    async def run(self) -> None:
        while True:
            with suppress(StateError):  # the fleet reports a lost database
                listing = await asyncio.to_thread(self._jobs.recent)
                self.counts, self.workers = Counter(job.status for job in listing.jobs), len(listing.workers)
            await asyncio.sleep(_POLL_SECONDS)

    async def get(self, number: int) -> ErasureJob:
        if (job := await asyncio.to_thread(self._jobs.get, number)) is None:
            raise RejectedError("No erasure has this number.", status=404)
        return job

    async def start(self, name: str, actor: str) -> ErasureJob:
        """Blocks the subject first, as `lethegate erase` does."""
        await self._registry.catch_up()
        subject = await self._subjects.get(name)
        if subject.id and not subject.purged:
            await self._registry.set_mode(subject.id, "block", actor)
            await self._fleet.settle()
        return await self.get(await asyncio.to_thread(self._jobs.start, subject.key, actor))

    async def discovery(self, number: int) -> Discovery:
        await self.get(number)
        if (found := await asyncio.to_thread(self._jobs.discovery, number)) is None:
            raise RejectedError("The model has not been asked yet, or this erasure has ended.", status=409)
        return found

    async def accept_review(self, number: int, review: Review, actor: str) -> ErasureJob:
        """The facts that it keeps join the subject's examples, by which audits and evidence know them."""
        if (job := await self.get(number)).status != "awaiting_review":
            raise RejectedError(f"This erasure is not waiting for a review. {job.summary}", status=409)
        await self._registry.catch_up()
        found, stored = await self.discovery(number), await self._subjects.forget_set(job.key)
        facts = _without(found.facts, review.facts_left_out, "facts_left_out")
        neighbours = _without(found.neighbours, review.neighbours_left_out, "neighbours_left_out")
        if found.facts and not facts and not stated_facts(stored.forget):
            raise RejectedError("That would leave nothing to erase. Keep at least one fact, or cancel the erasure.")
        if facts and (detector_id := (await self._subjects.get(job.key)).id):
            examples = [Exchange(prompt=fact.question, response=fact.answer) for fact in facts]
            await self._registry.add_examples(detector_id, examples, actor)
            await self._fleet.settle()  # the worker may ask another replica
        kept = Discovery(asked=found.asked, facts=facts, neighbours=neighbours)
        await asyncio.to_thread(self._jobs.accept_review, number, kept, actor)
        return await self.get(number)

    async def approve_swap(self, number: int, approval: SwapApproval, actor: str) -> ErasureJob:
        """For the whole batch. An edit that has gone stale is already back in the queue, and so is refused."""
        job = await self.get(number)
        if job.status != "awaiting_approval" or not job.checkpoint:
            raise RejectedError(f"This erasure has no swap to approve. {job.reason or job.summary}", status=409)
        if approval.checkpoint != job.checkpoint:
            raise RejectedError("This erasure is waiting with another edit. Look at its audit first.", status=409)
        edited = (await self._checkpoints.described()).get(job.checkpoint)
        activation = Activation(override=approval.override, expected_active=edited.parent if edited else None)
        await self._checkpoints.activate(job.checkpoint, activation, actor, number)
        return await self.get(number)

    async def cancel(self, number: int, actor: str) -> ErasureJob:
        await self.get(number)
        await asyncio.to_thread(self._jobs.cancel, number, actor)
        return await self.get(number)

    async def finish(self, lease: str, result: LeaseResult, actor: str) -> None:
        edited = await self._checkpoints.inspect(result.source) if result.source else None
        await asyncio.to_thread(self._leases.finish, lease, result.subjects, edited, actor)


def _without(facts: Sequence[DiscoveredFact], places: Sequence[int], field: str) -> list[DiscoveredFact]:
    if any(place >= len(facts) for place in places):
        raise RejectedError(f"The list has only {len(facts):,} entries, which are counted from 0.", field)
    left_out = set(places)
    return [fact for place, fact in enumerate(facts) if place not in left_out]
