import threading
from types import SimpleNamespace

from lethegate.control.checkpoints import file_watch
from lethegate.control.checkpoints.file_watch import FileWatch
from tests.support.servers import until

NEAR, FAR = SimpleNamespace(id="near", source="/store/a"), SimpleNamespace(id="far", source="s3://store/b")


def test_a_store_that_hangs_holds_up_no_listing_and_is_asked_once(monkeypatch):
    monkeypatch.setattr(file_watch, "_WAIT_SECONDS", 0.01)
    answers, asked = threading.Event(), []

    def look(stored):
        asked.append(stored.id)
        return "gone" if stored is NEAR or answers.wait() else None

    watch = FileWatch(look)
    until(lambda: watch.known([FAR, NEAR]) == {"near": "gone", "far": "unknown"}, 60)
    answers.set()
    until(lambda: watch.known([FAR, NEAR])["far"] == "gone", 60)
    assert asked.count("far") == 1
