"""Admin routes for subjects and the history."""

import asyncio

from fastapi import APIRouter

from lethegate.control.plane import ControlPlane
from lethegate.formats.cases import Case, CaseList
from lethegate.formats.forget_set import ForgetSet
from lethegate.formats.history import DueDate, History, NewNote, Purge, PurgeRequest
from lethegate.server.access import OPERATE, READ_OR_WORK, VIEW, VIEW_OR_WORK
from lethegate.server.admin.parameters import Actor, Id
from lethegate.server.routes import ADMIN


def router(control: ControlPlane) -> APIRouter:
    routes, subjects, cases = APIRouter(prefix=ADMIN), control.subjects, control.cases

    @routes.get("/history", dependencies=[VIEW])
    async def history() -> History:
        """Gives the newest 1,000 events."""
        return History(events=await asyncio.to_thread(control.registry.database.history.newest))

    @routes.get("/subjects", dependencies=[VIEW])
    async def list_subjects() -> CaseList:
        """Lists every subject with its state."""
        return CaseList(subjects=await cases.all())

    @routes.get("/subjects/{id}", dependencies=[VIEW_OR_WORK])
    async def get_subject(name: Id) -> Case:
        """Gives one subject's case. On all routes for subjects, a detector's key serves as well as its id."""
        return await cases.get(name)

    @routes.get("/subjects/{id}/history", dependencies=[VIEW])
    async def subject_history(name: Id) -> History:
        """Gives the events that concern one subject."""
        return await subjects.history(name)

    @routes.post("/subjects/{id}/history", status_code=204, dependencies=[OPERATE])
    async def add_note(name: Id, note: NewNote, actor: Actor) -> None:
        """Adds one of the fixed notes with which `lethegate erase` records its progress."""
        await subjects.add_note(name, note.action, actor)

    @routes.put("/subjects/{id}/due-date", dependencies=[OPERATE])
    async def set_due_date(name: Id, due: DueDate, actor: Actor) -> Case:
        """Sets the day by which the subject must be erased or blocked."""
        await subjects.set_due_date(name, due, actor)
        return await cases.get(name)

    @routes.delete("/subjects/{id}/due-date", dependencies=[OPERATE])
    async def clear_due_date(name: Id, actor: Actor) -> Case:
        """Removes the due date."""
        await subjects.set_due_date(name, None, actor)
        return await cases.get(name)

    @routes.get("/subjects/{id}/forget-set", dependencies=[READ_OR_WORK])
    async def get_forget_set(name: Id) -> ForgetSet:
        """Gives the newest version of the forget set. Answers 410 once it is purged or deleted."""
        return await subjects.forget_set(name)

    @routes.post("/subjects/{id}/purge", dependencies=[OPERATE])
    async def purge(name: Id, request: PurgeRequest, actor: Actor) -> Purge:
        """Says what a purge would cost. With `confirm`, removes the examples and all reasons for overrides."""
        return await subjects.purge(name, request.confirm, actor)

    return routes
