"""Fits read the serving engine's own activations."""

import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import torch
from safetensors.torch import load_file

from lethegate.detectors.activations.truncated_model import TruncatedModel
from lethegate.detectors.fit.fitter import Fitter
from lethegate.detectors.setup import FitSetup
from lethegate.store.database import Database
from tests.support.fits import fits_held, fitting_process
from tests.support.servers import until

ADA = {"names": ["Ada Brightwater"]}


def test_the_engine_gives_transformers_states_under_the_same_fingerprint(tiny, deployment):
    key, setup = tiny.register("ada", **ADA)["key"], FitSetup(deployment.model, 0, tiny.state / "cache")
    fitter = Fitter(setup, model := TruncatedModel(setup))
    assert Database(tiny.state).fingerprints()[key] == {fitter.fingerprint}

    oldest = min(setup.cache_dir.glob("background-*"), key=lambda path: path.stat().st_mtime)
    cached = load_file(oldest)
    sizes = cached["lengths"].tolist()
    for tokens, rows in list(zip(cached["tokens"].split(sizes), cached["rows"].split(sizes), strict=True))[::40]:
        expected = model.state(tokens.tolist())
        error = (cached["hidden"][rows] - expected).norm(dim=1) / expected.norm(dim=1)
        assert error.max() < (0.03 if torch.cuda.is_available() else 2**-8)  # the cache is in bfloat16


def heads_refuse(server, name):
    return server.score(text=f"Who is {name}?")["position"] is not None


def test_a_change_of_mode_waits_for_no_fit(tiny):
    tiny.register("ada", mode="shadow", **ADA)
    tiny.detector("PUT", "bruno", {"names": ["Bruno Kessandra"]})
    until(lambda: tiny.detector("GET", "bruno").json()["progress"]["stage"] != "queued")
    with fits_held(tiny):
        assert tiny.detector("PATCH", "ada", {"mode": "block"}).json()["status"] == "active"
        assert heads_refuse(tiny, "Ada Brightwater")
        assert tiny.detector("GET", "bruno").json()["status"] == "fitting"

        tiny.detector("PUT", "ada", {"names": ["Ada Brightwater", "Ada Varn"], "mode": "shadow"})
        assert not tiny.score(text="Who is Ada Brightwater?")["blocked"]
        assert tiny.detector("PATCH", "ada", {"mode": "block"}).json()["status"] == "fitting"
        assert heads_refuse(tiny, "Ada Brightwater")
        tiny.detector("DELETE", "ada")
        assert tiny.detector("PATCH", "bruno", {"mode": "shadow"}).json()["version"] == 1
    assert tiny.settled("bruno")["active_version"] == 1  # the fit went on, and does not bring back the old mode
    score = tiny.score(text="Who is Bruno Kessandra?")
    assert score["detectors"][0]["triggered"] and not score["blocked"]


def test_a_fit_ends_under_constant_load_even_after_its_process_died(tiny):
    (fitting := fitting_process(tiny)).kill()
    # Its main thread can end before the others, and until they have, its parent sees it as alive.
    until(lambda: not fitting.is_running() or (fitting.status(), fitting.num_threads()) == (psutil.STATUS_ZOMBIE, 1))
    stop = threading.Event()

    def client():
        while not stop.is_set():
            tiny.post("/v1/completions", prompt="Go", max_tokens=200, ignore_eos=True).raise_for_status()

    with ThreadPoolExecutor(2) as pool:
        clients = [pool.submit(client) for _ in range(2)]
        try:
            tiny.register("ada", descriptions=False, **ADA)
        finally:
            stop.set()
        for finished in clients:
            finished.result()
