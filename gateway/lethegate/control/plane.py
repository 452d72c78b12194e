"""Everything that decides what the server enforces, put together."""

import asyncio
from dataclasses import dataclass

from lethegate.control.catalogue import Catalogue
from lethegate.control.fit_process import FitProcess
from lethegate.control.fleet import STOPPING, Fleet
from lethegate.control.jobs import Jobs
from lethegate.control.proof import WeightProof, prove
from lethegate.control.registry import Registry
from lethegate.control.shelf import Shelf
from lethegate.control.subjects import Subjects
from lethegate.control.swapper import Swapper
from lethegate.control.turnstile import Turnstile
from lethegate.engine.link import EngineLink
from lethegate.store.database import Database


@dataclass(frozen=True)
class Options:
    budget: float
    use_terms: bool
    replica_name: str
    lease: float
    drain_deadline: float


@dataclass
class ControlPlane:
    link: EngineLink
    registry: Registry
    turnstile: Turnstile
    fleet: Fleet
    catalogue: Catalogue
    subjects: Subjects
    swapper: Swapper
    jobs: Jobs
    drain_deadline: float

    @staticmethod
    async def start(
        database: Database, link: EngineLink, fitter: FitProcess, shelf: Shelf, checkpoint: str, options: Options
    ) -> "ControlPlane":
        """Proves the gate, and enforces the stored policy."""
        registry = Registry(database, link, await prove(link, fitter), options.budget, options.use_terms)
        await registry.load()
        turnstile, deadline = Turnstile(), options.drain_deadline
        fleet = Fleet(registry, turnstile, options.replica_name, options.lease, checkpoint)
        catalogue = Catalogue(registry, fleet, shelf)
        proof = await WeightProof.begin(link, fitter)
        swapper = Swapper(registry, fleet, catalogue, link, fitter, proof, turnstile, deadline)
        subjects, jobs = Subjects(registry, fleet, catalogue), Jobs(registry, fleet, swapper, link)
        return ControlPlane(link, registry, turnstile, fleet, catalogue, subjects, swapper, jobs, deadline)

    async def run(self) -> None:
        """Only a bug, a dead engine or weights that cannot be restored end this. A restart resumes accepted work."""
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self.fleet.run())
                tasks.create_task(self.jobs.run())
        except ExceptionGroup as group:
            self.fleet.is_stopping = True
            raise group.exceptions[0] from None

    async def stop(self, at_once: bool = False) -> None:
        self.fleet.is_stopping = True
        await self.turnstile.drain(0 if at_once else self.drain_deadline, STOPPING)
