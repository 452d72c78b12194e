"""Decision records on their way from a request into SQLite and PostgreSQL."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta, timezone
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from lethegate.control.decisions import recorder as recorder_module
from lethegate.control.decisions.recorder import Recorder
from lethegate.control.decisions.spans import sending_spans
from lethegate.formats.decisions import Decision, DecisionFilter
from lethegate.server.access import Caller
from lethegate.server.call_decisions import CHECKPOINT_HEADER, POLICY_HEADER, CallDecisions
from lethegate.store.database import Database

MIRA, TOPIC = "a" * 12, "b" * 12
LEGAL = Caller("key-1", "Ann in legal", "caller", "legal", exempt=True)


def call(outcome="refused", detector=MIRA, api="chat", **fields):
    decisions = CallDecisions(api, admission={POLICY_HEADER: "7", CHECKPOINT_HEADER: "base"}, **fields)
    decisions.record(outcome, detector, "head", "prompt", 1.5)
    return decisions


def record(days_old=0, **fields):
    (one,) = call(**fields).records()
    return one.model_copy(update={"at": one.at - timedelta(days=days_old)})


def found(database, **wanted):
    return database.decisions.search(DecisionFilter(**wanted), 100)


@contextmanager
def unwritable(database):
    """The last statement of a write fails."""
    with database.connection.writing() as connection:
        connection.exec_driver_sql("ALTER TABLE decision_counts RENAME TO elsewhere")
    yield
    with database.connection.writing() as connection:
        connection.exec_driver_sql("ALTER TABLE elsewhere RENAME TO decision_counts")


def test_a_record_is_found_by_each_id_and_holds_none_that_the_caller_chose(database):
    ours = record(caller=LEGAL, api="completions", engine_id="cmpl-Mira Quell-1-0", caller_id="Mira Quell-1")
    database.decisions.add([ours, record(engine_id="chatcmpl-other")])
    for request_id in (ours.request_id, "cmpl-Mira Quell-1", "Mira Quell-1"):
        assert found(database, request_id=request_id) == [ours]
    for request_id in ("", "Mira", "%", "a\0b", "\ud800"):
        assert database.decisions.search(DecisionFilter.model_construct(request_id=request_id), 100) == []
    assert (ours.key, ours.team, ours.policy_version, ours.checkpoint, ours.margin) == (
        "key-1",
        "legal",
        7,
        "base",
        1.5,
    )
    assert "Mira" not in ours.model_dump_json() and "Ann" not in ours.model_dump_json()


def test_filters_and_pages(database):
    old, masked, topic = record(days_old=2), record(outcome="masked", caller=LEGAL), record(detector=TOPIC)
    database.decisions.add([old, masked, topic])
    assert found(database, outcome="masked") == found(database, key="key-1") == [masked]
    assert found(database, detector=TOPIC) == [topic]
    in_samoa = (old.at + timedelta(hours=1)).astimezone(timezone(timedelta(hours=-11)))
    assert found(database, until=in_samoa) == [old]
    assert {one.id for one in found(database, since=in_samoa)} == {masked.id, topic.id}
    assert len(found(database, since="0001-01-01T00:00:00+05:00", until="9999-12-31T23:59:59-05:00")) == 3
    first = database.decisions.search(DecisionFilter(), 2)
    rest = database.decisions.search(DecisionFilter(), 2, before=first[-1].id)
    assert first + rest == sorted([old, masked, topic], key=lambda one: one.id, reverse=True)


def test_counts_outlive_their_records(database):
    kept = record(days_old=29)
    database.decisions.add([record(days_old=31), record(days_old=31, outcome="shadow"), kept])
    asyncio.run(Recorder(database.decisions, retention_days=30).expire())
    assert found(database) == [kept]
    counts = database.decisions.counts()
    assert {outcome: n for outcome, n in counts[MIRA].items() if n} == {"refused": 2, "shadow": 1}
    assert counts[TOPIC]["refused"] == 0


def test_writers_that_overlap_and_repeat_count_each_record_once(database):
    batches = [[record(detector=detector) for detector in (MIRA, TOPIC)[::order]] for order in (1, -1) * 8]
    with ThreadPoolExecutor(4) as pool:
        new = list(pool.map(database.decisions.add, batches * 2))
    counts = database.decisions.counts()
    assert (sum(map(len, new)), counts[MIRA]["refused"], counts[TOPIC]["refused"]) == (32, 16, 16)


def test_records_wait_out_a_failing_database_up_to_a_limit(database, monkeypatch):
    monkeypatch.setattr(recorder_module, "MAX_WAITING", 2)
    recorder, records = Recorder(database.decisions), [record() for _ in range(3)]
    with unwritable(database):
        recorder.record(records)
        asyncio.run(recorder.flush())
        assert (recorder.waiting, recorder.lost, found(database)) == (2, 1, [])
    asyncio.run(recorder.flush())
    assert {one.id for one in found(database)} == {one.id for one in records[:2]}
    assert (recorder.waiting, recorder.written, database.decisions.counts()[MIRA]["refused"]) == (0, 2, 2)


def test_an_exemption_is_pending_until_it_is_on_disk(database):
    recorder, decisions = Recorder(database.decisions), call("exempt", caller=LEGAL)
    with unwritable(database):
        assert not asyncio.run(decisions.store_exemptions(recorder.record_now))
        assert decisions.has_unstored_exemption

    async def meanwhile_another(records):
        decisions.record("exempt", TOPIC)
        return await recorder.record_now(records)

    assert asyncio.run(decisions.store_exemptions(meanwhile_another))
    assert {one.detector for one in found(database, outcome="exempt")} == {MIRA, TOPIC}


def test_the_first_format_of_an_export_opens():
    (line,) = Path(__file__).with_name("decisions-format-1.jsonl").read_text().splitlines()
    decision = Decision.model_validate_json(line)
    assert (decision.outcome, decision.margin, decision.model_dump_json()) == ("refused", 1.5, line)


def test_each_stored_record_reaches_a_collector_once_as_a_span(tmp_path):
    received = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            request = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
            received.extend(request.resource_spans[0].scope_spans[0].spans)
            self.send_response(200)
            self.end_headers()

    recorder, one = Recorder(Database(tmp_path).decisions), record(traceparent="00-not-a-trace-01")
    with HTTPServer(("127.0.0.1", 0), Collector) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        with sending_spans(recorder, f"http://127.0.0.1:{server.server_port}/v1/traces"):
            for _ in range(2):
                asyncio.run(recorder.record_now([one]))
        server.shutdown()
    (span,) = received
    assert (f"req_{span.trace_id.hex()}", span.parent_span_id) == (one.request_id, b"")
    assert span.start_time_unix_nano / 1e9 == pytest.approx(one.at.timestamp(), abs=1e-5)
    assert {own.key: own.value for own in span.attributes}["lethegate.margin"].double_value == 1.5
