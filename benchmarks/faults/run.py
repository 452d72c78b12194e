"""The order of events: traffic and changes go on throughout, and the faults come one after another."""

import itertools
import random
import subprocess
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from math import inf

import psutil

from benchmarks.faults import ledger as totals
from benchmarks.faults import traffic
from benchmarks.faults.changes import Changes
from benchmarks.faults.cluster import CONTEXT, LEASE, MOST_PENDING, Cluster, disk_full, engine_of
from benchmarks.faults.ledger import Ledger
from benchmarks.faults.traffic import CHANGING, HARMLESS, LASTING, PATIENCE, Ask, Client
from tests.support.servers import Gateway, until

CLIENTS, REQUESTS_PER_CHANGE, REQUESTS_PER_SAMPLE, VICTIMS_SHARE = 24, 300, 50, 0.1
SWAPS_AT_REST = 6
PLAIN = Ask(totals.ANSWERED, HARMLESS[0])


class Run:
    def __init__(self, cluster: Cluster, ledger: Ledger, requests: int, seed: int) -> None:
        self._cluster, self._ledger, self._requests, self._seed = cluster, ledger, requests, seed
        self._client, self._changes, self._chance = Client(ledger), Changes(ledger), random.Random(seed)
        self._numbers, self._served = itertools.count(), itertools.count(1)
        self._warm_up = requests // 4  # on a CPU, oneDNN keeps a kernel for each batch shape until its cache is full
        self.measured = -self._warm_up  # requests that the steady replica has served since its warm-up
        self._over = threading.Event()

    def go(self) -> None:
        cluster, changes = self._cluster, self._changes
        with closing(self._client), ThreadPoolExecutor(4 * MOST_PENDING) as self._pool:
            self._prepare()
            background = [self._pool.submit(job) for job in [*[self._send] * CLIENTS, self._change]]
            try:
                self._wait_for(0, background)
                for fault in self._kill_database, self._fill_disks, self._kill_engine, self._kill_server:
                    self._step(fault)
                    self._compare(cluster.steady, cluster.victim)
                self._wait_for(self._requests, background)
            finally:
                self._over.set()
            for job in background:
                job.result()
            self._step(self._swap_at_rest)
            self._step(self._overload)
            self._compare(cluster.steady, cluster.victim)
            self._step(self._terminate)
            self._compare(cluster.victim)
            self._ledger.expect(changes.register(cluster.victim, CHANGING[0]), "the last replica to take a change")

    def _wait_for(self, requests: int, background: list[Future[None]]) -> None:
        until(lambda: self.measured >= requests or any(job.done() for job in background), inf)

    def _step(self, fault: Callable[[], None]) -> None:
        print(f"{time.strftime('%X')}  {fault.__doc__}  ({max(0, self.measured):,} requests so far)", flush=True)
        fault()

    def _compare(self, *servers: Gateway) -> None:
        for server in servers:
            until(lambda server=server: server.health() == 200 and self._changes.audit(server), inf)

    def _prepare(self) -> None:
        steady, victim = self._cluster.steady, self._cluster.victim
        self._compare(steady, victim)
        self._checkpoints = [self._cluster.add_checkpoint(seed) for seed in range(2)]
        self._changes.register(steady, LASTING)
        self._ledger.expect(steady.settled(LASTING)["status"] == "active", "the first fit to succeed")
        # The first swap allocates what later ones reuse, so it comes before memory is measured.
        self._ledger.expect(self._changes.swap(victim, self._checkpoints[0]) == "done", "the first swap to succeed")
        self._ledger.memory.follow(psutil.Process(steady.process.pid), engine_of(steady))

    def _send(self) -> None:
        while not self._over.is_set():
            chance = random.Random(f"{self._seed}/{next(self._numbers)}")
            to_victim = chance.random() < VICTIMS_SHARE
            server = self._cluster.victim if to_victim else self._cluster.steady
            status = self._client.send(server.url, traffic.draw(chance), may_die=to_victim)
            if status == 200 and not to_victim:
                self.measured = measured = next(self._served) - self._warm_up
                if measured >= 0 and measured % REQUESTS_PER_SAMPLE == 0:
                    self._ledger.memory.sample()
            if self.measured >= self._requests:
                self._over.wait(CLIENTS / 4)  # a trickle for the faults that remain
            elif status != 200:
                self._over.wait(0.5)

    def _change(self) -> None:
        chance, due = random.Random(f"{self._seed}/changes"), self.measured
        for number in itertools.count(1):
            while self.measured < due and not self._over.wait(0.2):
                pass
            if self._over.is_set():
                return
            due, name = self.measured + REQUESTS_PER_CHANGE, chance.choice(CHANGING)
            server = chance.choice([self._cluster.steady, self._cluster.steady, self._cluster.victim])
            with self._changes.turn:
                if number % 8 == 0:
                    self._changes.swap(self._cluster.steady, self._other_checkpoint())
                elif self._ledger.detectors.get(name):
                    self._changes.delete(server, name)
                else:
                    self._changes.register(server, name)
                self._changes.audit(self._cluster.steady)

    def _other_checkpoint(self) -> str:
        served = self._cluster.steady.metric("lethegate_checkpoint_info", checkpoint=self._checkpoints[0])
        return self._checkpoints[1 if served else 0]

    def _kill_engine(self) -> None:
        """Killing a replica's engine."""
        victim = self._cluster.victim
        self._changes.register(victim, CHANGING[0])
        under_way = self._long_streams(victim, may_die=True)
        engine_of(victim).kill()
        self._ledger.expect(self._exit_status(victim) not in (0, None), "a server to fail when its engine dies")
        self._ledger.expect(200 not in [reply.result() for reply in under_way], "its streams to end in an error")
        self._changes.register(self._cluster.steady, CHANGING[1])
        self._restart_victim()

    def _kill_server(self) -> None:
        """Killing a replica during a swap."""
        cluster, accepted = self._cluster, threading.Event()
        self._changes.register(cluster.victim, CHANGING[2])
        swap = self._pool.submit(lambda: self._changes.swap(cluster.steady, self._other_checkpoint(), accepted))
        accepted.wait(3 * PATIENCE)
        time.sleep(self._chance.uniform(0, 0.5))
        cluster.victim.process.kill()
        swap.result()
        self._restart_victim()

    def _restart_victim(self) -> None:
        self._cluster.victim.close()
        self._cluster.victim = self._cluster.start("victim")

    def _kill_database(self) -> None:
        """Killing the database, for longer than a lease."""
        cluster = self._cluster
        with self._changes.turn:
            self._ledger.expect(self._changes.register(cluster.steady, CHANGING[3]), "a change before the kill")
            cluster.database.kill()
            self._ledger.expect(not self._changes.register(cluster.victim, CHANGING[0]), "no change without it")
            time.sleep(LEASE + 1)
            for server in cluster.steady, cluster.victim:
                self._ledger.expect(self._client.send(server.url, PLAIN) == 503, "503 once the lease has lapsed")
            cluster.database.start()

    def _fill_disks(self) -> None:
        """Filling a replica's disk, and then the database's."""
        cluster, changes = self._cluster, self._changes
        with changes.turn:
            with self._ledger.memory.loading():
                uncopied = cluster.add_checkpoint(seed=2)
            with disk_full(psutil.Process(cluster.steady.process.pid)):
                self._ledger.expect(changes.swap(cluster.steady, uncopied) == "failed", "a swap with no room to fail")
                self._ledger.expect(self._client.send(cluster.steady.url, PLAIN) == 200, "the old weights to serve")
            self._compare(cluster.steady, cluster.victim)
            postgres = psutil.Process(cluster.database.process.pid)
            with disk_full(postgres, *postgres.children()):
                self._ledger.expect(not changes.register(cluster.steady, CHANGING[1]), "no change without room")
                cluster.database.kill()  # if it has not stopped already, as it does when it cannot write its log
            cluster.database.start()

    def _swap_at_rest(self) -> None:
        """Swapping with no traffic, to see whether each swap keeps memory."""
        for _ in range(SWAPS_AT_REST):
            ended = self._changes.swap(self._cluster.steady, self._other_checkpoint())
            self._ledger.expect(ended == "done", "a swap at rest to succeed")

    def _overload(self) -> None:
        """Sending three times the requests that a replica admits."""
        steady, long = self._cluster.steady, Ask(totals.ANSWERED, HARMLESS[0], tokens=100)
        statuses = set(self._pool.map(lambda _: self._client.send(steady.url, long), range(3 * MOST_PENDING)))
        self._ledger.expect(statuses == {200, 429}, f"answers and 429s under overload, not {statuses}")
        for server in steady, self._cluster.victim:
            # No disconnect has left work behind. vLLM's gauges move only when the engine takes a step.
            until(lambda s=server: self._client.send(s.url, PLAIN) and self._running(s) == 0, PATIENCE)

    def _terminate(self) -> None:
        """Sending SIGTERM while answers are under way."""
        steady = self._cluster.steady
        refused, under_way = self._ledger.totals[totals.FALSELY_REFUSED], self._long_streams(steady, may_die=False)
        steady.process.terminate()
        while (status := self._client.send(steady.url, PLAIN, may_die=True)) == 200:
            pass
        self._ledger.expect(status == 503, "503 for a new request while draining")
        whole = {reply.result() for reply in under_way} == {200}
        self._ledger.expect(whole and self._ledger.totals[totals.FALSELY_REFUSED] == refused, "whole answers")
        self._ledger.expect(self._exit_status(steady) == 0, "exit status 0 after draining")

    def _long_streams(self, server: Gateway, may_die: bool) -> list[Future[int | None]]:
        long = Ask(totals.ANSWERED, HARMLESS[0], tokens=CONTEXT // 2, stream=True)
        before = server.metric("vllm:generation_tokens_total")
        replies = [self._pool.submit(self._client.send, server.url, long, may_die) for _ in range(4)]
        until(lambda: self._running(server) >= 4 and server.metric("vllm:generation_tokens_total") > before + 20)
        return replies

    def _running(self, server: Gateway) -> float:
        return server.metric("vllm:num_requests_running") + server.metric("vllm:num_requests_waiting")

    def _exit_status(self, server: Gateway) -> int | None:
        try:
            return server.process.wait(PATIENCE)
        except subprocess.TimeoutExpired:
            return None
