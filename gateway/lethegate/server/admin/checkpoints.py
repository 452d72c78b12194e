"""Admin routes for checkpoints, swaps and replicas."""

from typing import Annotated

from fastapi import APIRouter, Body, Path

from lethegate.control.plane import ControlPlane
from lethegate.formats.cases import SwapPreview
from lethegate.formats.checkpoints import (
    Activation,
    Checkpoint,
    CheckpointList,
    NewCheckpoint,
    Replica,
    ReplicaList,
    Swap,
)
from lethegate.server.access import OPERATE, VIEW, VIEW_OR_WORK
from lethegate.server.admin.parameters import Actor, Id
from lethegate.server.routes import ADMIN

Asked = Annotated[Activation, Body(default_factory=Activation)]


def router(control: ControlPlane) -> APIRouter:
    routes, checkpoint_service = APIRouter(prefix=ADMIN), control.checkpoint_service

    @routes.get("/checkpoints", dependencies=[VIEW_OR_WORK])
    async def list_checkpoints() -> CheckpointList:
        """Lists the checkpoints with their audits, the active one, and the last swap."""
        return await checkpoint_service.listing_with_files(control.engine_client.settings.layer)

    @routes.post("/checkpoints", status_code=201, dependencies=[OPERATE])
    async def add_checkpoint(body: NewCheckpoint, actor: Actor) -> Checkpoint:
        """Verifies a checkpoint in one of the server's stores, and adds it."""
        return await checkpoint_service.add(body.source, actor)

    @routes.delete("/checkpoints/{id}", status_code=204, dependencies=[OPERATE])
    async def remove_checkpoint(checkpoint_id: Id, actor: Actor) -> None:
        """Takes it off the list. Its audits stay on record, and its files in the store are not touched."""
        await checkpoint_service.remove(checkpoint_id, actor)

    @routes.get("/checkpoints/{id}/preview", dependencies=[VIEW])
    async def preview_swap(checkpoint_id: Id) -> SwapPreview:
        """Says who would no longer be erased after an activation of this checkpoint, or a rollback to it."""
        return await control.cases.preview_swap((await checkpoint_service.listed(checkpoint_id)).id)

    @routes.post("/checkpoints/{id}/activate", status_code=202, dependencies=[OPERATE])
    async def activate_checkpoint(checkpoint_id: Id, request: Asked, actor: Actor) -> Swap:
        """Starts a swap to this checkpoint."""
        return await checkpoint_service.activate(checkpoint_id, request, actor)

    @routes.post("/rollback", status_code=202, dependencies=[OPERATE])
    async def roll_back(request: Asked, actor: Actor) -> Swap:
        """Starts a swap that goes one activation further back."""
        return await checkpoint_service.roll_back(request, actor)

    @routes.get("/swaps/{number}", dependencies=[VIEW_OR_WORK])
    async def get_swap(number: Annotated[int, Path(ge=1, lt=2**31)]) -> Swap:
        """Gives a swap's status: `preparing`, `rolling`, `done`, or `failed` with the cause."""
        return await checkpoint_service.swap(number)

    @routes.get("/replicas", dependencies=[VIEW])
    async def list_replicas() -> ReplicaList:
        """Lists the replicas that hold a lease, each with its policy version and checkpoint."""
        await control.fleet.refresh()
        version, members = control.fleet.state.version, control.fleet.state.members
        return ReplicaList(policy_version=version, replicas=[Replica(**member.model_dump()) for member in members])

    return routes
