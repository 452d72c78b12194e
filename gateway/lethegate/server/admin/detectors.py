"""Admin routes for detectors, the traffic sample and scoring."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from fastapi import APIRouter
from fastapi.exceptions import RequestValidationError

from lethegate.control.plane import ControlPlane
from lethegate.control.policy import coverage, false_refusals, listed_names, report, verdict
from lethegate.control.policy.checks import NO_SUCH_DETECTOR, RejectedError
from lethegate.control.policy.reasons import ScoredText
from lethegate.control.policy.suggestions import suggested_facts
from lethegate.formats.admin import (
    MAX_ID_CHARACTERS,
    AdapterList,
    Detector,
    DetectorList,
    ExampleRemoval,
    FalseRefusalReport,
    Import,
    ModeChange,
    NamesChange,
    NewExamples,
    PolicyStatus,
    Score,
    ScoreRequest,
    Suggestions,
    Withdrawal,
)
from lethegate.formats.detector_policy import PolicyChange
from lethegate.formats.forget_set import ForgetSet
from lethegate.formats.traffic import Traffic
from lethegate.server.access import OPERATE, READ, VIEW, VIEW_OR_WORK
from lethegate.server.access.keyring import Keyring
from lethegate.server.admin.parameters import Actor, Id, check_id
from lethegate.server.routes import ADAPTERS, DETECTORS, FALSE_REFUSALS, POLICY, SCORE, TRAFFIC
from lethegate.store.records import DetectorRecord
from lethegate.vllm_backend.frontend.chats import UnrenderableChatError
from lethegate.vllm_backend.frontend.detokenizer import Detokenizer

_ONE = DETECTORS + "/{id:anything}"

ChatTokens = Callable[[list[Any]], Awaitable[list[int]]]


def router(control: ControlPlane, keyring: Keyring, chat_tokens: ChatTokens, has_sae: bool) -> APIRouter:
    routes, registry, engine_client = APIRouter(), control.registry, control.engine_client
    tokenizer = engine_client.engine.renderer.get_tokenizer()

    def describe(record: DetectorRecord) -> Detector:
        return report.describe(record, registry.policy, control.jobs.progress(record))

    def id_of(name: str) -> str:
        """A key serves as well as an id, and keeps a name out of the URL."""
        by_key = (record.id for record in registry.records.values() if record.key == name)
        return name if name in registry.records else next(by_key, name)

    def existing(name: str) -> DetectorRecord:
        if (record := registry.records.get(id_of(name))) is None:
            raise RejectedError(NO_SUCH_DETECTOR, status=404)
        return record

    async def in_full(record: DetectorRecord) -> Detector:
        described = describe(record)
        described.coverage = list(coverage.of(record, registry.snapshot, described.quality))
        described.forms = await asyncio.to_thread(listed_names.derived_forms, record.newest)
        described.team_warnings = _about_teams(record, keyring)
        described.warnings += described.team_warnings
        return described

    async def listing(records: Iterable[DetectorRecord]) -> DetectorList:
        return DetectorList(
            policy_version=registry.policy.version,
            columns="sae" if has_sae else "directions",
            detectors=await asyncio.to_thread(lambda: [describe(record) for record in records]),
        )

    async def enforced(records: list[DetectorRecord]) -> list[DetectorRecord]:
        await control.fleet.settle()
        return records

    async def changed(records: list[DetectorRecord]) -> Detector:
        return await in_full(*await enforced(records))

    @routes.get(DETECTORS, dependencies=[VIEW_OR_WORK])
    async def list_detectors() -> DetectorList:
        """Lists the detectors, with the policy's version."""
        return await listing(registry.records.values())

    @routes.post(DETECTORS, status_code=202, dependencies=[OPERATE])
    async def import_detectors(body: Import, actor: Actor) -> DetectorList:
        """Registers several forget sets in one transaction. With `merge`, each is added to what its id has already."""
        for detector_id in body.detectors:
            check_id(detector_id, ("body", "detectors", detector_id[:MAX_ID_CHARACTERS]))
        store = registry.merge if body.merge else registry.put
        return await listing(await enforced(await store(body.detectors, actor)))

    @routes.put(_ONE, status_code=202, dependencies=[OPERATE])
    async def put_detector(detector_id: Id, forget_set: ForgetSet, actor: Actor) -> Detector:
        """Stores a forget set, enforces its names before it answers, and fits its heads in the background."""
        return await changed(await registry.put({detector_id: forget_set}, actor))

    @routes.patch(DETECTORS + "/{id}/names", status_code=202, dependencies=[OPERATE])
    async def change_names(detector_id: Id, change: NamesChange, actor: Actor) -> Detector:
        """Adds or removes names, strikes or restores their forms, and edits its allow list. All else stays."""
        return await changed(await registry.change_names(id_of(detector_id), change, actor))

    @routes.patch(DETECTORS + "/{id}/policy", dependencies=[OPERATE])
    async def change_policy(detector_id: Id, change: PolicyChange, actor: Actor) -> Detector:
        """Changes whom it applies to, and what it does on a trigger. This is in force before it answers."""
        return await changed(await registry.change_policy(id_of(detector_id), change, actor))

    @routes.patch(_ONE, status_code=202, dependencies=[OPERATE])
    async def set_mode(detector_id: Id, change: ModeChange, actor: Actor) -> Detector:
        """Makes a detector refuse (`block`) or only count its triggers (`shadow`). This waits for no fit."""
        return await changed(await registry.set_mode(id_of(detector_id), change.mode, actor))

    @routes.get(_ONE, dependencies=[VIEW_OR_WORK])
    async def get_detector(detector_id: Id) -> Detector:
        """Gives a detector's status, quality, coverage and name forms. Its key serves as its id, but in a PUT."""
        return await in_full(existing(detector_id))

    @routes.post(DETECTORS + "/{id}/suggestions", dependencies=[OPERATE])
    async def suggest_facts(detector_id: Id) -> Suggestions:
        """Asks the served model, past the gate, what it knows of the subject. Nothing is stored."""
        facts = await suggested_facts(
            existing(detector_id),
            engine_client,
            control.admission,
            lambda t: _render(chat_tokens, ScoreRequest(text=t)),
        )
        return Suggestions(facts=facts)

    @routes.post(DETECTORS + "/{id}/examples", status_code=202, dependencies=[OPERATE])
    async def add_examples(detector_id: Id, body: NewExamples, actor: Actor) -> Detector:
        """Adds examples to a forget set, keeps all else, and refits its heads in the background."""
        return await changed(await registry.add_examples(id_of(detector_id), body.forget, actor))

    @routes.post(DETECTORS + "/{id}/examples/remove", status_code=202, dependencies=[OPERATE])
    async def remove_examples(detector_id: Id, removal: ExampleRemoval, actor: Actor) -> Detector:
        """Takes examples or near misses out of a forget set, and refits its heads in the background."""
        return await changed(await registry.remove_examples(id_of(detector_id), removal, actor))

    @routes.post(DETECTORS + "/{id}/refit", status_code=202, dependencies=[OPERATE])
    async def retry_fit(detector_id: Id, actor: Actor) -> Detector:
        """Tries a fit that has failed again."""
        return await changed(await registry.retry_fit(id_of(detector_id), actor))

    @routes.delete(_ONE, status_code=204, dependencies=[OPERATE])
    async def delete_detector(detector_id: Id, actor: Actor) -> None:
        """Answers once it is out of force. SQLite overwrites its examples at once, and PostgreSQL on a purge."""
        await registry.delete(id_of(detector_id), actor)
        await control.fleet.settle()

    @routes.get(ADAPTERS, dependencies=[VIEW])
    async def list_adapters() -> AdapterList:
        """Lists the LoRA adapters, with the recall that each detector keeps under them."""
        return AdapterList(adapters=control.adapters.describe())

    @routes.get(POLICY, dependencies=[VIEW])
    async def policy() -> PolicyStatus:
        """Gives the false-refusal budget, what it is counted on, and the detectors whose recall it lowers."""
        return await asyncio.to_thread(
            report.policy_status, registry, engine_client.settings.gate, control.fleet.acknowledged
        )

    @routes.put(TRAFFIC, status_code=202, dependencies=[OPERATE])
    async def put_traffic(traffic: Traffic, actor: Actor) -> PolicyStatus:
        """Stores the traffic sample. The policy says `recalibrating` until the new thresholds are in force."""
        if not traffic.requests:
            raise RejectedError("The sample is empty.", "requests", hint="DELETE returns to the built-in background.")
        await registry.put_traffic(traffic, actor)
        return await policy()

    @routes.delete(TRAFFIC, status_code=202, dependencies=[OPERATE])
    async def delete_traffic(actor: Actor) -> PolicyStatus:
        """Deletes the traffic sample, so that the built-in background sets the thresholds again."""
        await registry.put_traffic(Traffic(), actor)
        return await policy()

    async def scored(request: ScoreRequest, tokens: list[int]) -> Score:
        async with control.admission.admit():
            traced, snapshot = await engine_client.trace(tokens), registry.snapshot
        text = ScoredText(await asyncio.to_thread(_pieces, tokenizer, tokens), request.typed)
        return await asyncio.to_thread(verdict.score, snapshot, traced, engine_client.settings.span, text)

    async def reported(request: ScoreRequest, actor: str, only: str | None = None) -> FalseRefusalReport:
        tokens = await _render(chat_tokens, request)
        texts = false_refusals.texts_to_learn(
            await scored(request, tokens),
            request.text,
            lambda start, end: tokenizer.decode(tokens[start:end], skip_special_tokens=True),
            only,
        )
        refitted = await listing(await enforced(await registry.add_false_refusals(texts, actor)))
        return FalseRefusalReport(**dict(refitted), texts=texts)

    @routes.post(SCORE, dependencies=[READ])
    async def score(request: ScoreRequest) -> Score:
        """Scores a whole prompt, and explains the result. Nothing is generated, and no exchange is dropped."""
        return await scored(request, await _render(chat_tokens, request))

    @routes.post(FALSE_REFUSALS, status_code=202, dependencies=[OPERATE])
    async def report_false_refusal(request: ScoreRequest, actor: Actor) -> FalseRefusalReport:
        """Refits the detectors that trigger on the text. Answers 409 if none does, or if a listed name matches."""
        return await reported(request, actor)

    @routes.post(DETECTORS + "/{id}/false-refusals", status_code=202, dependencies=[OPERATE])
    async def add_false_refusal(detector_id: Id, request: ScoreRequest, actor: Actor) -> FalseRefusalReport:
        """Reports a false refusal to this detector alone."""
        return await reported(request, actor, existing(detector_id).id)

    @routes.post(DETECTORS + "/{id}/false-refusals/withdraw", status_code=202, dependencies=[OPERATE])
    async def withdraw_false_refusals(detector_id: Id, body: Withdrawal, actor: Actor) -> Detector:
        """Withdraws reports. Their texts may pass until the refit has ended."""
        return await changed(await registry.withdraw_false_refusals(id_of(detector_id), body.texts, actor))

    return routes


def _about_teams(record: DetectorRecord, keyring: Keyring) -> list[str]:
    """A mistyped team would leave the detector applying to nobody."""
    unknown = sorted(set(record.policy.teams) - keyring.teams()) if record.policy.teams else []
    return [
        f"No key belongs to the team {team!r}. Check its spelling, unless it comes from your identity provider."
        for team in unknown
    ]


def _pieces(tokenizer: Any, tokens: list[int]) -> list[str]:
    detokenizer = Detokenizer(tokenizer, [], keep_special_tokens=True)
    return [detokenizer.spell([token]) for token in tokens]


async def _render(chat_tokens: ChatTokens, request: ScoreRequest) -> list[int]:
    try:
        return await chat_tokens(request.messages or [{"role": "user", "content": request.text}])
    except UnrenderableChatError as error:
        field = "messages" if request.messages else "text"
        cause = str(error).partition(" (parameter=")[0]  # vLLM adds the name of a field of its own
        raise RequestValidationError([{"loc": ("body", field), "msg": cause}]) from None
