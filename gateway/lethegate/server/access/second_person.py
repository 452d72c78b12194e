"""Under --second-person, a call that could lift a block, delete or override runs only once someone else approves it.

The first call leaves a request. After the approval, the same person makes the same call again.
"""

import asyncio
import hashlib
import json
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from fastapi import HTTPException, Request
from fastapi.exceptions import RequestValidationError

from lethegate.control.cases.case_service import find_records
from lethegate.control.policy.checks import RejectedError
from lethegate.control.policy.registry import Registry
from lethegate.formats.access import Change
from lethegate.formats.cases import BulkChange
from lethegate.formats.forget_set import ForgetSet
from lethegate.server.access import weakening
from lethegate.server.access.caller import Caller, current_caller
from lethegate.server.access.oidc import NAME_PREFIX
from lethegate.server.access.roles import RoleCheck, stated_roles
from lethegate.server.routes import ADMIN
from lethegate.store.approvals import ApprovalRecord, ApprovalStore, AskedChange
from lethegate.store.records import DetectorRecord

# Routes that change nothing or only add protection, by their function's name. Any route that is neither here nor in
# `_concern` always needs an approval, unless it is a GET.
ONE_PERSON = {
    *("score", "suggest_facts", "read_tap", "read_forget_set", "read_subjects"),
    *("add_examples", "add_checkpoint", "add_note", "revoke_key", "approve", "decline"),
    *("withdraw_false_refusals", "retry_fit"),
    *("set_due_date", "clear_due_date", "put_team", "reset_team"),
    *("search_cases", "preview_import"),
    *("start_erasure", "accept_review", "cancel_erasure", "add_audit_report"),
    *("claim_jobs", "renew_lease", "add_lease_note", "add_lease_report", "finish_lease", "remove_worker"),
}
_DETAIL_CHARACTERS = 2_000


class _Concern(NamedTuple):
    change: Change
    detail: str
    records: Sequence[DetectorRecord] = ()


def is_requester(caller: Caller, approval: ApprovalRecord) -> bool:
    """A second key under the same name is the same person."""
    names = {name.removeprefix(NAME_PREFIX).casefold() for name in (caller.name, approval.requested_by)}
    return caller.key_id == approval.requester_key or len(names) == 1


class SecondPerson:
    def __init__(self, registry: Registry, approvals: ApprovalStore) -> None:
        self._registry, self._approvals = registry, approvals

    async def check(self, request: Request) -> AsyncIterator[None]:
        """A dependency of every admin route."""
        if (asked := await self._asked(request)) is None:
            yield
            return
        approval = await asyncio.to_thread(self._approvals.use_or_request, asked)
        if approval.status != "used":
            raise HTTPException(
                403,
                f"This needs a second person, so nothing has changed. Ask an approver to approve request "
                f"{approval.id}, and then do the same again.",
                {"Lethegate-Approval": approval.id},
            )
        try:
            yield
        except (RejectedError, RequestValidationError):
            await asyncio.to_thread(self._approvals.give_back, approval.id, asked)
            raise

    async def _asked(self, request: Request) -> AskedChange | None:
        route, caller = request.scope["route"], current_caller.get()
        if request.method == "GET" or route.name in ONE_PERSON:
            return None
        await RoleCheck(stated_roles(route) or ("admin",))()  # the route's own check comes later
        body = await request.json() if route.body_field and await request.body() else None
        parsed, errors = route.body_field.validate(body, loc=("body",)) if body is not None else (None, None)
        if errors:
            raise RequestValidationError(errors)
        await self._registry.catch_up()
        target = request.path_params.get("id", "")
        if (concern := await asyncio.to_thread(self._concern, route.name, target, body or {}, parsed)) is None:
            return None
        name = f"{request.method} {route.path_format.removeprefix(ADMIN)}"
        # With each detector's version, so that an approval lapses when what it was given for has changed.
        versions = sorted((record.key, record.newest.number) for record in concern.records)
        call = json.dumps([name, request.path_params, request.url.query, body, versions], sort_keys=True)
        return AskedChange(
            concern.change,
            name,
            [key for key, _ in versions],
            _clipped(concern.detail),
            hashlib.sha256(call.encode()).hexdigest(),
            caller.name,
            caller.key_id,
        )

    def _concern(self, route: str, target: str, body: Any, parsed: Any) -> _Concern | None:
        """Why a second person is needed, in words for them."""
        records = self._registry.records
        record = records.get(target) or next((one for one in records.values() if one.key == target), None)
        own = [record] if record else []
        match route:
            case "put_detector":
                return self._replacement({target: parsed}) if parsed else None
            case "import_detectors":
                return self._replacement(parsed.detectors, parsed.merge) if parsed else None
            case "import_cases":
                return self._replacement(parsed.forget_sets, merge=True) if parsed else None
            case "set_mode":
                return _weakened(record, [weakening.TO_SHADOW] if parsed and parsed.mode == "shadow" else [])
            case "change_names":
                return _weakened(record, weakening.by_changing_names(parsed)) if parsed else None
            case "remove_examples":
                return _weakened(record, weakening.by_removing(parsed)) if parsed else None
            case "change_policy":
                if record and parsed:
                    wanted = parsed.applied_to(record.policy)
                    return _weakened(record, weakening.by_changing_policy(record.policy, wanted))
            case "report_false_refusal" | "add_false_refusal":
                if parsed:
                    return _Concern("unblock", f"Stop refusing this text: {weakening.reported_text(parsed)}", own)
            case "put_traffic":
                size = len(parsed.requests) if parsed else 0
                return _Concern("unblock", f"Set every threshold on a new sample of {size:,} requests.")
            case "delete_traffic":
                return _Concern("delete", "Delete the traffic sample, which moves every threshold.")
            case "delete_detector":
                return _Concern("delete", f"Delete {record.id}.", own) if record else None
            case "change_cases":
                return self._bulk_change(parsed) if parsed else None
            case "remove_checkpoint":
                return _Concern("delete", f"Remove checkpoint {target}, so that nobody can roll back to it.")
            case "purge":
                is_real = parsed and parsed.confirm and (record or self._registry.database.history.knows(target))
                return _Concern("delete", f"Purge the examples of {target}.", own) if is_real else None
            case "activate_checkpoint" | "roll_back":
                swap = f"Activate {target}" if target else "Roll back"
                if parsed and parsed.override:
                    return _Concern("override", f"{swap}, for this reason: {parsed.override}")
            case "approve_swap":
                if parsed and parsed.override:
                    return _Concern("override", f"Activate {parsed.checkpoint}, for this reason: {parsed.override}")
            case "create_key" | "change_key":  # or one person could make a second, or an exemption
                return _Concern("key", f"{f'Change key {target}' if target else 'Create a key'}: {_shown(body)}")
            case _:
                return _Concern("other", f"{target} {_shown(body)}".strip(), own)
        return None

    def _bulk_change(self, change: BulkChange) -> _Concern | None:
        records, missing = find_records(self._registry.snapshot, change.subjects)
        if change.action == "delete":  # dismissing one that is deleted already could hide that it is exposed
            deleted = list(filter(self._registry.database.history.knows, missing))
        else:
            records, deleted = [record for record in records if change.action == "shadow" and _blocks(record)], []
        if not (names := [*(record.id for record in records), *deleted]):
            return None
        listed, ids = f"{len(names):,} {'case' if len(names) == 1 else 'cases'}", ", ".join(names)
        if change.action == "delete":
            return _Concern("delete", f"Delete {listed}: {ids}.", records)
        return _Concern("unblock", f"Put {listed} in shadow: {ids}.", records)

    def _replacement(self, forget_sets: Mapping[str, ForgetSet], merge: bool = False) -> _Concern | None:
        concerns = []
        for detector_id, new in forget_sets.items():
            if (record := self._registry.records.get(detector_id)) and _blocks(record):
                stored = self._registry.database.forget_sets(record.key).values()
                compare = weakening.by_merging if merge else weakening.by_replacing
                losses = [loss for old in stored for loss in compare(old, new)]
                losses += ["replaces heads whose examples were purged"] * (record.purged and not merge)
                if concern := _weakened(record, losses):
                    concerns.append(concern)
        records = [record for concern in concerns for record in concern.records]
        return _Concern("unblock", " ".join(concern.detail for concern in concerns), records) if records else None


def _weakened(record: DetectorRecord | None, losses: Iterable[str]) -> _Concern | None:
    if record and _blocks(record) and (said := "; ".join(dict.fromkeys(losses))):
        return _Concern("unblock", f"Change {record.id}: this {said}.", [record])
    return None


def _blocks(record: DetectorRecord) -> bool:
    return any(version.mode != "shadow" for version in record.versions)


def _shown(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=dict)


def _clipped(detail: str) -> str:
    rest = len(detail) - _DETAIL_CHARACTERS
    text = detail if rest <= 0 else f"{detail[:_DETAIL_CHARACTERS]} ({rest:,} more characters are not shown)"
    return text.replace("\0", "\\u0000")  # which PostgreSQL cannot store
