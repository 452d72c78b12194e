"""Everything that decides what the server enforces, put together."""

import asyncio
from dataclasses import dataclass

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from lethegate.control.cases.case_service import CaseService
from lethegate.control.checkpoints.checkpoint_cache import CheckpointCache
from lethegate.control.checkpoints.checkpoint_service import CheckpointService
from lethegate.control.checkpoints.swapper import Swapper
from lethegate.control.checkpoints.weight_check import WeightCheck
from lethegate.control.decisions.recorder import DEFAULT_RETENTION_DAYS, Recorder
from lethegate.control.erasures import Erasures
from lethegate.control.fitting.fit_process import FitProcess
from lethegate.control.fitting.fit_worker import AbandonedError
from lethegate.control.fitting.jobs import FitJobs
from lethegate.control.fitting.legacy_fits import adopt_legacy_fits
from lethegate.control.fleet.admission import Admission
from lethegate.control.fleet.membership import STOPPING, Fleet
from lethegate.control.policy.adapters import AdapterChecks
from lethegate.control.policy.evidence import EvidenceService
from lethegate.control.policy.registry import Registry
from lethegate.control.policy.subjects import Subjects
from lethegate.control.self_test import run_self_test
from lethegate.store.database import Database
from lethegate.store.folder import StateError
from lethegate.store.swaps import SwapRunningError
from lethegate.vllm_backend.engine_client import EngineClient

_RETRY_SECONDS = 1


@dataclass(frozen=True)
class ControlOptions:
    budget: float
    use_terms: bool
    replica_name: str
    lease: float
    drain_deadline: float
    allow_failed_adapters: bool = False
    retention_days: float = DEFAULT_RETENTION_DAYS


@dataclass
class ControlPlane:
    engine_client: EngineClient
    registry: Registry
    admission: Admission
    fleet: Fleet
    checkpoint_service: CheckpointService
    subjects: Subjects
    evidence: EvidenceService
    swapper: Swapper
    jobs: FitJobs
    adapters: AdapterChecks
    drain_deadline: float
    recorder: Recorder
    fit_process: FitProcess
    cases: CaseService
    erasures: Erasures

    @staticmethod
    async def start(
        database: Database,
        engine_client: EngineClient,
        fit_process: FitProcess,
        checkpoint_cache: CheckpointCache,
        checkpoint: str,
        options: ControlOptions,
        signing_key: Ed25519PrivateKey,
    ) -> "ControlPlane":
        """Tests the gate, and enforces the stored policy."""
        admission, deadline = Admission(), options.drain_deadline
        fit_process.connect(engine_client, admission)
        fingerprint, probe = await fit_process.served.describe()
        fit_process.now_serving(fingerprint)
        probe = probe[: engine_client.engine.model_config.max_model_len - 1]
        states = await run_self_test(engine_client, fit_process.served, probe)
        if await adopt_legacy_fits(database, fit_process.served, fingerprint):
            await fit_process.release()
        registry = Registry(database, engine_client, fingerprint, options.budget, options.use_terms)
        await registry.load()
        fleet = Fleet(registry, admission, options.replica_name, options.lease, checkpoint)
        checkpoint_service = CheckpointService(registry, fleet, checkpoint_cache)
        weight_check = await WeightCheck.begin(engine_client, fit_process, probe, states)
        swapper = Swapper(
            registry, fleet, checkpoint_service, engine_client, fit_process, weight_check, admission, deadline
        )
        subjects, jobs = (
            Subjects(registry, fleet),
            FitJobs(registry, fleet, fit_process, engine_client),
        )
        adapters = AdapterChecks(engine_client, registry, fit_process, options.allow_failed_adapters)
        recorder = Recorder(database.decisions, options.retention_days)
        layer = engine_client.settings.layer
        evidence = EvidenceService(registry, fleet, subjects, checkpoint_service, recorder, signing_key, layer)
        return ControlPlane(
            engine_client,
            registry,
            admission,
            fleet,
            checkpoint_service,
            subjects,
            evidence,
            swapper,
            jobs,
            adapters,
            deadline,
            recorder,
            fit_process,
            CaseService(registry, fleet, subjects, jobs),
            Erasures(registry, fleet, subjects, checkpoint_service),
        )

    async def run(self) -> None:
        """Only a bug, a dead engine or weights that cannot be restored end this. A restart resumes accepted work."""
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self.fleet.run())
                tasks.create_task(self.subjects.open_due_dates.run())
                tasks.create_task(self.erasures.run())
                tasks.create_task(self._work())
                tasks.create_task(self.recorder.run())
        except ExceptionGroup as group:
            self.fleet.is_stopping = True
            raise group.exceptions[0] from None

    async def _work(self) -> None:
        """Swaps first, then adapters, then fits. As one loop does all, none reads the engine while a swap loads it."""
        changed = self.registry.changed
        while True:
            changed.clear()
            try:
                if not (await self.swapper.step() or await self.adapters.step() or await self.jobs.step()):
                    await changed.wait()
            except (StateError, AbandonedError, SwapRunningError):
                await asyncio.sleep(0 if changed.is_set() else _RETRY_SECONDS)

    async def stop(self, at_once: bool = False) -> None:
        self.fleet.is_stopping = True
        await self.admission.drain(0 if at_once else self.drain_deadline, STOPPING)
