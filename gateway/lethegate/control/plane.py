"""Everything that decides what the server enforces, put together."""

import asyncio
from dataclasses import dataclass

from lethegate.control.catalogue import Catalogue
from lethegate.control.fit_process import FitProcess
from lethegate.control.fleet import Fleet
from lethegate.control.jobs import Jobs
from lethegate.control.proof import prove
from lethegate.control.registry import Registry
from lethegate.control.shelf import Shelf
from lethegate.control.subjects import Subjects
from lethegate.control.swapper import Swapper
from lethegate.control.turnstile import Turnstile
from lethegate.engine.link import EngineLink
from lethegate.store.database import Database

_STOPPING = "This server is shutting down."


@dataclass(frozen=True)
class Options:
    budget: float
    use_terms: bool
    replica_name: str
    lease: float
    drain_deadline: float


class ControlPlane:
    def __init__(
        self, registry: Registry, link: EngineLink, fitter: FitProcess, shelf: Shelf, checkpoint: str, options: Options
    ) -> None:
        self.registry, self.link, self.turnstile = registry, link, Turnstile()
        self.fleet = Fleet(registry, self.turnstile, options.replica_name, options.lease, checkpoint)
        self.catalogue = Catalogue(registry, self.fleet, shelf)
        self.subjects = Subjects(registry, self.fleet, self.catalogue)
        self.swapper = Swapper(registry, self.fleet, self.catalogue, link, fitter, self.turnstile, options.drain_deadline)
        self.jobs = Jobs(registry, self.fleet, self.swapper, link)
        self._deadline, self._stopping = options.drain_deadline, False

    @staticmethod
    async def start(
        database: Database, link: EngineLink, fitter: FitProcess, shelf: Shelf, checkpoint: str, options: Options
    ) -> "ControlPlane":
        """Proves the gate, and enforces the stored policy."""
        registry = Registry(database, link, await prove(link, fitter), options.budget, options.use_terms)
        await registry.load()
        return ControlPlane(registry, link, fitter, shelf, checkpoint, options)

    async def run(self) -> None:
        """Only a bug, a dead engine or weights that cannot be restored end this. A restart resumes accepted work."""
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self.fleet.run())
                tasks.create_task(self.jobs.run())
        except ExceptionGroup as group:
            self._stopping = True
            raise group.exceptions[0] from None

    def obstacle(self) -> str | None:
        """Why no request may be generated now."""
        return _STOPPING if self._stopping else self.fleet.obstacle()

    async def stop(self, at_once: bool = False) -> None:
        self._stopping = True
        await self.turnstile.drain(0 if at_once else self._deadline, _STOPPING)
