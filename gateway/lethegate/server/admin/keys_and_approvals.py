"""Admin routes for keys and approvals."""

import asyncio
from datetime import UTC, datetime, timedelta

from fastapi import APIRouter

from lethegate.control.plane import ControlPlane
from lethegate.control.policy.checks import RejectedError
from lethegate.formats.access import (
    INFERENCE_ROLES,
    MAX_KEYS,
    Approval,
    ApprovalList,
    CreatedKey,
    Identity,
    Key,
    KeyChange,
    KeyList,
    KeySettings,
    NewKey,
    Role,
)
from lethegate.server.access import ADMINISTER, ANONYMOUS, APPROVE, READ, VIEW, current_caller
from lethegate.server.access.control import AccessControl
from lethegate.server.access.keyring import hashed, new_secret
from lethegate.server.access.roles import RoleCheck
from lethegate.server.access.second_person import is_requester
from lethegate.server.admin.parameters import Actor, Id
from lethegate.server.routes import ADMIN
from lethegate.store.approvals import ApprovalRecord
from lethegate.store.history import SERVER

_OPEN = "Inference needs no key on this server, so a caller can do without this one. Its operator can require one."
_LONGEST_LIFE = timedelta(days=36_500)


def router(control: ControlPlane, access: AccessControl) -> APIRouter:
    routes, keys, approvals = APIRouter(prefix=ADMIN), access.keyring.store, access.approvals

    async def in_force(key: Key | None) -> Key:
        await control.registry.catch_up()
        await control.fleet.settle()
        if key is None:
            raise RejectedError("This key has been revoked.", status=409)
        return key

    async def existing_key(key_id: str) -> Key:
        if (key := await asyncio.to_thread(keys.get, key_id)) is None:
            raise RejectedError("No key has this id.", status=404)
        return key

    async def existing_approval(approval_id: str) -> ApprovalRecord:
        if (approval := await asyncio.to_thread(approvals.get, approval_id)) is None:
            raise RejectedError("No request for approval has this id.", status=404)
        return approval

    async def decided(approval_id: str, approval: ApprovalRecord | None) -> Approval:
        if approval is None:
            raise RejectedError(f"This request is {(await existing_approval(approval_id)).status}.", status=409)
        return approval

    @routes.get("/me", dependencies=[VIEW])
    async def identify() -> Identity:
        """Says who the key or token belongs to."""
        who = current_caller.get()
        return Identity(key_id=who.key_id, name=who.name, roles=list(who.roles), second_person=access.second_person)

    @routes.get("/keys", dependencies=[ADMINISTER])
    async def list_keys() -> KeyList:
        """Lists the stored keys, without their secrets."""
        return KeyList(keys=await asyncio.to_thread(keys.all))

    @routes.post("/keys", status_code=201, dependencies=[ADMINISTER])
    async def create_key(new: NewKey, actor: Actor) -> CreatedKey:
        """Makes a key, and shows its secret once. Every replica accepts it before this answers."""
        _check_settings(new, new.role)
        if new.name.casefold() in (SERVER, ANONYMOUS.name):
            raise RejectedError(f"The name {new.name!r} is reserved.", "name")
        if len(access.keyring) >= MAX_KEYS:
            raise RejectedError(f"A server holds at most {MAX_KEYS:,} keys. Revoke some first.", status=409)
        secret = new_secret()
        key = await in_force(await asyncio.to_thread(keys.add, new, hashed(secret), actor))
        warnings = [_OPEN] if access.is_open and key.role in INFERENCE_ROLES else []
        return CreatedKey(**key.model_dump(), secret=secret, warnings=warnings)

    @routes.patch("/keys/{id}", dependencies=[ADMINISTER])
    async def change_key(key_id: Id, settings: KeyChange, actor: Actor) -> Key:
        """Changes the fields that are given, and keeps the secret."""
        key = await existing_key(key_id)
        _check_settings(settings, key.role)
        if not settings.model_fields_set:
            return key
        return await in_force(await asyncio.to_thread(keys.change, key_id, settings, actor))

    @routes.delete("/keys/{id}", dependencies=[ADMINISTER])
    async def revoke_key(key_id: Id, actor: Actor) -> Key:
        """Answers once no replica accepts the key. Requests that have begun go on."""
        await existing_key(key_id)
        return await in_force(await asyncio.to_thread(keys.revoke, key_id, actor) or await existing_key(key_id))

    @routes.get("/approvals", dependencies=[VIEW])
    async def list_approvals() -> ApprovalList:
        """Lists the changes that need a second person."""
        return ApprovalList(approvals=list(await asyncio.to_thread(approvals.listing)))

    @routes.post("/approvals/{id}/approve", dependencies=[APPROVE])
    async def approve(approval_id: Id, actor: Actor) -> Approval:
        """Lets the person who asked make that very call once, within 24 hours. Nobody approves their own."""
        if is_requester(current_caller.get(), await existing_approval(approval_id)):
            raise RejectedError("You asked for this change, so someone else must approve it.", status=403)
        return await decided(approval_id, await asyncio.to_thread(approvals.approve, approval_id, actor))

    @routes.post("/approvals/{id}/decline", dependencies=[READ])
    async def decline(approval_id: Id, actor: Actor) -> Approval:
        """Ends a request, also one that is approved and unused. An operator can end only their own."""
        if not is_requester(current_caller.get(), await existing_approval(approval_id)):
            await RoleCheck(("approver", "admin"))()
        return await decided(approval_id, await asyncio.to_thread(approvals.decline, approval_id, actor))

    return routes


def _check_settings(settings: KeySettings, role: Role) -> None:
    for field in ("team", "exempt", "may_probe"):
        if getattr(settings, field) and role not in INFERENCE_ROLES:
            raise RejectedError(f"{field}: only a caller's or a checker's key can have this.", field)
    if settings.expires_at and not timedelta(0) < settings.expires_at - datetime.now(UTC) < _LONGEST_LIFE:
        raise RejectedError("A key must expire within the next hundred years.", "expires_at")
