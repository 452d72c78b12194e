"""The two tasks of a job, made of the same steps as `lethegate erase`. People review between them, and swap after."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from typing import TYPE_CHECKING

from lethegate.client import AdminError
from lethegate.client.worker import LeaseClient
from lethegate.formats.admin import Detector
from lethegate.formats.erasure_jobs import (
    DiscoveredFact,
    Discovery,
    Heartbeat,
    JobProgress,
    JobResult,
    Lease,
    LeaseResult,
)
from lethegate_offline.audit.data import Fact
from lethegate_offline.data.stores import publish
from lethegate_offline.erase.api import edit_out, open_steps
from lethegate_offline.erase.results import Discovered
from lethegate_offline.erase.settings import Options
from lethegate_offline.erase.worker.outcomes import failed_attempts, failure, job_results

if TYPE_CHECKING:
    from lethegate_offline.audit.api import Graders
    from lethegate_offline.erase.steps import ErasureSteps

SCRATCH = "job"  # how the folders that a task resumes from begin

_FIT_POLL_SECONDS = 0.5


@dataclass(frozen=True)
class Setup:
    options: Options
    general: Sequence[Fact]
    graders: Callable[[], "Graders"]  # made in the process that uses them
    say: Callable[[str], None]


def carry_out(client: LeaseClient, lease: Lease, setup: Setup, store: str, report: Callable[[Heartbeat], None]) -> None:
    """Ends the lease with a result, whatever goes wrong, unless it is lost already."""
    try:
        with open_steps(client, list(lease.subjects), setup.options, setup.graders(), setup.say, SCRATCH) as steps:

            def follow(progress: JobProgress) -> None:
                attempts = {key: failed_attempts(steps.result, key) for key in lease.subjects}
                report(Heartbeat(progress=progress, attempts=attempts))

            steps.follow = follow
            is_edit = lease.task == "edit"
            client.finish(_edit(steps, lease, setup, store) if is_edit else _discover(steps, list(lease.subjects)))
    except Exception as error:
        setup.say(f"The {lease.task} stopped on {type(error).__name__}")  # its message could quote an example
        failed = failure(str(error) or type(error).__name__, retry_alone=len(lease.subjects) > 1)
        try:
            client.finish(LeaseResult(subjects=dict.fromkeys(lease.subjects, failed)))
        except AdminError as refusal:
            if refusal.status != HTTPStatus.GONE:
                raise


def _discover(steps: "ErasureSteps", keys: Sequence[str]) -> LeaseResult:
    results = {}
    for done, key in enumerate(keys):
        steps.follow(JobProgress(stage="discovery", fraction=done / len(keys)))
        found = steps.discover(steps.client.get_detector(key), steps.client.get_forget_set(key))
        facts, neighbours = ([_for_review(fact) for fact in own] for own in found or ([], []))
        discovery = Discovery(asked=found is not None, facts=facts, neighbours=neighbours)
        results[key] = JobResult(outcome="discovered", discovery=discovery)
    return LeaseResult(subjects=results)


def _edit(steps: "ErasureSteps", lease: Lease, setup: Setup, store: str) -> LeaseResult:
    steps.follow(JobProgress(stage="fit"))
    detectors = [_after_fit(steps, key) for key in lease.subjects]
    unfitted = {
        one.key: failure(f"Its block could not be fitted, so nothing was edited. {one.error}")
        for one in detectors
        if one.status == "failed"
    }
    blocked = [(one, steps.client.get_forget_set(one.key)) for one in detectors if one.key not in unfitted]
    found = _reviewed({one.id: lease.subjects[one.key] for one, _ in blocked})
    edited = edit_out(steps, blocked, found, general=setup.general)
    results = job_results(steps.result, [subject.key for subject in edited.subjects] if edited else [])
    steps.follow(JobProgress(stage="publish", fraction=1))
    return LeaseResult(subjects=unfitted | results, source=publish(edited.checkpoint, store) if edited else None)


def _after_fit(steps: "ErasureSteps", key: str) -> Detector:
    """Of whichever version is the newest by then: the subject's page stays open to changes."""
    while (detector := steps.client.get_detector(key)).status == "fitting":
        time.sleep(_FIT_POLL_SECONDS)
    return detector


def _for_review(fact: Fact) -> DiscoveredFact:
    return DiscoveredFact(question=fact.question, answer=fact.answer, entity=fact.entity)


def _reviewed(discoveries: Mapping[str, Discovery | None]) -> dict[str, Discovered]:
    def facts(kept: Sequence[DiscoveredFact]) -> list[Fact]:
        return [Fact(**fact.model_dump()) for fact in kept]

    return {
        name: Discovered(facts(own.facts), facts(own.neighbours))
        for name, own in discoveries.items()
        if own and own.asked
    }
