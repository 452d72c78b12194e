"""Whether due dates are met, and a count of the open ones that a scrape can read without the database."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from lethegate.formats.history import Due, DueDate, DueStatus, Subject
from lethegate.store.folder import StateError

_WARNING = timedelta(days=7)
_POLL_SECONDS = 30


def with_status(due: DueDate, subject: Subject, now: datetime) -> Due:
    is_met = due.is_met(subject.blocked, subject.standing.erased)
    return Due(date=due.date, goal=due.goal, status="met" if is_met else _urgency(due, now))


class OpenDueDates:
    def __init__(self, read: Callable[[], Awaitable[list[Subject]]]) -> None:
        self._read = read
        self._open: list[Due] = []
        self.changed = asyncio.Event()  # other replicas' changes, and goals that are reached, wait for the next poll

    def counts(self) -> Counter[DueStatus]:
        """By today's date, so that a due date passes even while the database is down."""
        now = datetime.now(UTC)
        return Counter(_urgency(due, now) for due in self._open)

    async def run(self) -> None:
        while True:
            self.changed.clear()
            with suppress(StateError):  # the fleet reports a lost database
                self._open = [one.due for one in await self._read() if one.due and one.due.status != "met"]
            with suppress(TimeoutError):
                await asyncio.wait_for(self.changed.wait(), _POLL_SECONDS)


def _urgency(due: DueDate, now: datetime) -> DueStatus:
    return "overdue" if now > due.passes_at else "this_week" if due.passes_at - now <= _WARNING else "later"
