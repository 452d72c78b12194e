"""Shares of the engine, counts and probing, on a clock that the test moves."""

import asyncio
from unittest.mock import AsyncMock

import httpx
import pytest
from starlette.responses import JSONResponse

from lethegate.server.access.caller import ANONYMOUS, Caller, Demand, current_demand
from lethegate.server.access.counters import Counters
from lethegate.server.access.limits import Limits
from lethegate.server.access.middleware import AccessMiddleware
from lethegate.server.access.probing import KEY_FACTOR, LONGEST_GAP_SECONDS, WINDOW_SECONDS, Probing
from lethegate.server.access.shares import Shares
from lethegate.server.middleware import OtherRoutes
from lethegate.store.connection import Connection
from lethegate.store.counters import CounterStore
from lethegate.store.folder import StateError

APP, OTHER = Caller("k1", "app", "caller"), Caller("k2", "other", "caller")


class Traffic:
    def __init__(self, limit=3, store=None):
        self.now, self.wordings = 0.0, 0
        self.probing = Probing(limit, Counters(lambda: store, lambda: self.now))

    def ask(self, caller=APP, user=""):
        return self.probing.take_turn(caller, Demand(end_user=user))

    def refused(self, caller=APP, user="", wording=None):
        """Waits its turn, and returns how long that took."""
        self.wordings += 1
        self.now += (wait := self.ask(caller, user))
        asyncio.run(self.probing.count_refusal(caller, Demand(1, user, wording or bytes(self.wordings))))
        return wait


def test_rephrasing_is_slowed_more_and_more_until_it_stops():
    traffic = Traffic()
    assert [traffic.refused() for _ in range(10)] == [0, 0, 0, 1, 2, 4, 8, 16, LONGEST_GAP_SECONDS, LONGEST_GAP_SECONDS]
    assert traffic.probing.by_key() == {"k1": 1} and traffic.ask(OTHER) == 0
    assert [traffic.ask() for _ in range(3)] == [30, 60, None]  # asking in parallel gains nothing
    traffic.now += WINDOW_SECONDS + 1
    assert traffic.ask() == 0 and not traffic.probing.by_key()


def test_retries_audits_and_a_busy_applications_refusals_are_not_probing():
    traffic, auditor = Traffic(), Caller("k3", "audit", "caller", may_probe=True)
    for _ in range(20):
        assert not any(traffic.ask(OTHER) for _ in range(50))
        assert traffic.refused(wording=b"same") == traffic.refused(auditor) == traffic.refused(OTHER) == 0
    off = Traffic(limit=0)
    assert not any(off.refused() for _ in range(20)) and not traffic.probing.by_key()


def test_one_end_user_is_slowed_alone_but_changing_names_does_not_help():
    traffic = Traffic()
    assert [traffic.refused(user="eve") for _ in range(18)][-1] > 0 == traffic.ask(user="ann")
    waits = [traffic.refused(OTHER, user=str(number)) for number in range(3 * KEY_FACTOR + 1)]
    assert waits == [0] * 3 * KEY_FACTOR + [1]


def post(app, path, body, host="192.0.2.1"):
    async def send():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app, client=(host, 1))) as client:
            return await client.post(f"http://gate{path}", json=body)

    return asyncio.run(send())


def test_without_keys_a_prober_slows_only_their_own_address():
    probing = Traffic().probing

    async def refuse(scope, receive, send):
        wait = probing.take_turn(ANONYMOUS, current_demand.get())
        await probing.count_refusal(ANONYMOUS, current_demand.get())
        await JSONResponse(wait)(scope, receive, send)

    control = AsyncMock(**{"enter.return_value": ANONYMOUS})
    app = AccessMiddleware(refuse, control, Limits(8, 8, 600, 100), None, False)
    waits = [post(app, "/v1/completions", {"user": str(number)}).json() for number in range(3 * KEY_FACTOR + 1)]
    assert waits == [0] * 3 * KEY_FACTOR + [1]
    assert post(app, "/v1/completions", {}, "192.0.2.2").json() == 0


@pytest.mark.parametrize(("own", "sent"), [({"Retry-After": "30"}, "30"), ({}, "1")])
def test_a_slowed_check_is_told_its_own_wait(own, sent):
    app = OtherRoutes(None, None, JSONResponse({}, 429, own), None)
    assert post(app, "/v1/moderations", {}).headers["Retry-After"] == sent


def test_replicas_share_their_counts(postgres, tmp_path):
    store = CounterStore(Connection(tmp_path, postgres.new_database("counters")))
    one, two = Traffic(store=store), Traffic(store=store)
    assert [one.refused(), one.refused(), two.refused(), two.refused()] == [0, 0, 0, 1]
    assert [store.add("a", 600)[0], store.add("a", 600)[0], store.add("over", 0)[0], store.add("over", 0)[0]] == [
        1,
        2,
        1,
        1,
    ]
    store.sweep()
    assert store.add("a", 600)[0] == 3


def test_counting_goes_on_without_the_database():
    class Down:
        def add(self, name, window):
            raise StateError("down")

    traffic = Traffic(store=Down())
    assert [traffic.refused() for _ in range(4)] == [0, 0, 0, 1]


@pytest.mark.parametrize("ending", ["finishes", "is cancelled"])
def test_a_key_waits_only_behind_itself(ending):
    async def story():
        shares, running, done = Shares(max_running=4, max_pending=3), [], asyncio.Event()

        async def request(name, key, choices):
            async with shares.turn(key, choices):
                running.append(name)
                await done.wait()

        async def settled():
            for _ in range(10):
                await asyncio.sleep(0)
            return running

        asks = [("first", "a", 3), ("huge", "a", 99), ("small", "a", 1), ("other", "b", 4)]
        tasks = [asyncio.create_task(request(*ask)) for ask in asks]
        assert await settled() == ["first", "other"] and shares.is_full("a") and not shares.is_full("b")
        tasks[1].cancel() if ending == "is cancelled" else done.set()
        assert (await settled())[2:] == (["small"] if ending == "is cancelled" else ["huge", "small"])
        assert not shares.is_full("a")

    asyncio.run(story())
