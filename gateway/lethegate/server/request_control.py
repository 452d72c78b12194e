"""What a generation request needs of the control plane."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, Protocol

from lethegate.control.plane import ControlPlane
from lethegate.control.policy.rules import Terms
from lethegate.formats.access import Role
from lethegate.formats.decisions import Decision
from lethegate.server.access import Caller
from lethegate.server.access.control import AccessControl
from lethegate.server.call import Call, Failure, NotAdmittedError
from lethegate.server.call_decisions import CHECKPOINT_HEADER, POLICY_HEADER, CallDecisions
from lethegate.server.metrics import Metrics

OVERLOADED = "The server has too many requests in progress."


class RequestControl(Protocol):
    @property
    def terms(self) -> Terms:
        """The listed terms in force now."""

    async def enter(self, secrets: Sequence[str], roles: tuple[Role, ...]) -> Caller:
        """The holder of one of the secrets. Raises NotAdmittedError unless their role and rate limit allow it."""

    def admit(self) -> AbstractAsyncContextManager[dict[str, str]]:
        """The model may be used inside. Gives headers that name the checkpoint and the policy.

        Waits during a swap, and for the current caller's turn.
        Raises NotAdmittedError on entry, and CutShortError if the body is ended.
        """

    async def adapter_refusal(self, adapter: Any) -> str | None:
        """Why a LoRA adapter must not be used, once it has been checked on the heads in force. Call inside `admit`."""

    async def record_now(self, decisions: list[Decision]) -> bool:
        """Whether they are on disk."""

    def count(self, api: str, outcome: str, call: Call) -> None: ...


class LocalControl:
    """The `RequestControl` of the process that runs the control plane."""

    def __init__(self, plane: ControlPlane, access: AccessControl, metrics: Metrics, max_pending: int) -> None:
        self.plane, self._access, self._metrics, self._max_pending = plane, access, metrics, max_pending

    @property
    def terms(self) -> Terms:
        return self.plane.registry.snapshot.policy.terms

    async def enter(self, secrets: Sequence[str], roles: tuple[Role, ...]) -> Caller:
        return await self._access.enter(secrets, roles)

    @asynccontextmanager
    async def admit(self) -> AsyncIterator[dict[str, str]]:
        plane = self.plane
        await self._access.slow_down()
        if plane.admission.pending >= self._max_pending:
            raise NotAdmittedError(Failure(429, OVERLOADED))
        async with plane.admission.admit(), self._access.turn():
            if obstacle := plane.fleet.obstacle():
                raise NotAdmittedError(Failure(503, obstacle))
            yield {CHECKPOINT_HEADER: plane.fleet.checkpoint, POLICY_HEADER: str(plane.registry.policy.version)}

    async def adapter_refusal(self, adapter: Any) -> str | None:
        return await self.plane.adapters.refusal(adapter)

    async def record_now(self, decisions: list[Decision]) -> bool:
        return await self.plane.recorder.record_now(decisions)

    def count(self, api: str, outcome: str, call: Call) -> None:
        self._metrics.count(api, outcome, call)
        self._access.count(call)
        self.plane.recorder.record(call.decisions.records())

    def count_check(self, decisions: CallDecisions, is_flagged: bool) -> None:
        """A caller could probe through /v1/moderations too. A checker speaks for everyone behind it."""
        if is_flagged and "checker" not in decisions.caller.roles:
            self._access.count_refusal()
        self.plane.recorder.record(decisions.records())
