"""Checkpoints made by adding noise to a model's tensors, and ways of swapping to them."""

import shutil
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

from lethegate.formats.manifest import AuditResult, Manifest, Parent, hash_files, hash_weights
from tests.support.servers import NAME, until

LATE, EARLY, EMBEDDINGS = "model.layers.2.mlp.down_proj.weight", "model.layers.0.mlp.", "model.embed_tokens.weight"


def write_manifest(folder, parent, subjects=(), passed=True):
    """`passed` is the verdict of its one audit, or None for no audit. The audit is made up; no test here reads one."""
    now, audits = datetime.now(UTC), []
    if passed is not None:
        hashes = {"weights_sha256": hash_weights(folder), "report_sha256": "0" * 64}
        audits = [AuditResult(created=now, passed=passed, forget_set_ids=list(subjects), **hashes)]
    made_from = Parent(name="parent", weights_sha256=hash_weights(Path(parent)))
    fields = {"method": "noise", "settings": {}, "forget_set_ids": list(subjects), "audits": audits}
    Manifest(created=now, parent=made_from, files=hash_files(folder), **fields).write(folder)
    return folder


def noisy_copy(parent, folder, prefix=LATE, noise=0.1, seed=0, **manifest):
    shutil.copytree(parent, folder)
    tensors, generator = load_file(folder / "model.safetensors"), torch.Generator().manual_seed(seed)
    for name in sorted(tensors):
        if name.startswith(prefix):
            tensors[name] = tensors[name] + (noise * torch.randn(tensors[name].shape, generator=generator)).bfloat16()
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return write_manifest(folder, parent, **manifest)


def add(server, folder):
    reply = server.admin("POST", "checkpoints", json={"source": str(folder)})
    assert reply.status_code == 201, reply.text
    return reply.json()["id"]


def begin(server, checkpoint=None, **body):
    """A swap to `checkpoint`, or without one a rollback."""
    reply = server.admin("POST", f"checkpoints/{checkpoint}/activate" if checkpoint else "rollback", json=body)
    assert reply.status_code == 202, reply.text
    return reply.json()


def outcome(server, started):
    def ended():
        found = server.admin("GET", f"swaps/{started['number']}").json()
        return found if found["status"] in ("done", "failed") else None

    return until(ended)


def swap(server, checkpoint=None, **body):
    ended = outcome(server, begin(server, checkpoint, **body))
    assert ended["status"] == "done", ended
    return ended


def greedy(server, prompt="Count to ten: " + "one, two, " * 70, tokens=8):
    """The checkpoint that a reply names, and its text. The prompt is long enough to come from the prefix cache."""
    reply = server.post("/v1/completions", prompt=prompt, max_tokens=tokens, ignore_eos=True).raise_for_status()
    return reply.headers["Lethegate-Checkpoint"], reply.json()["choices"][0]["text"]


@contextmanager
def held_in_the_drain(server, start):
    """Calls `start`, and gives its swap while a long stream keeps the server from loading the weights."""
    drains = server.log.read_text().count("Draining")
    endless = {"model": NAME, "prompt": "Go", "n": 512, "temperature": 1, "max_tokens": 500, "ignore_eos": True}
    with server.http.stream("POST", "/v1/completions", json=endless | {"stream": True}) as stream:
        stream.raise_for_status()
        started = start()
        until(lambda: server.log.read_text().count("Draining") > drains)
        yield started
