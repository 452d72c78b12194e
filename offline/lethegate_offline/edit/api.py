"""Edits a model folder, or a model in memory. The type of the settings chooses the method."""

from collections.abc import Callable
from pathlib import Path

from lethegate.formats.manifest import Manifest
from lethegate_offline.data.rows import hash_examples
from lethegate_offline.edit.data import EditData, Sets
from lethegate_offline.edit.job import Files, Job, Observer, Outcome, key_of_model
from lethegate_offline.edit.methods.base import EditSettings
from lethegate_offline.models.compatibility import check_comparable
from lethegate_offline.models.language_model import LanguageModel
from lethegate_offline.models.source import Source
from lethegate_offline.training.memory import FLOAT, GB, count_weights
from lethegate_offline.training.settings import Resources
from lethegate_offline.training.storage import key_of
from lethegate_offline.training.workspace import open_workspace

__all__ = ["EditData", "Outcome", "UnchangedError", "edit", "edit_model"]


class UnchangedError(ValueError):
    """The settings gave an edit that changed no weight."""


def edit(
    model: str | Path,
    data: EditData,
    out: Path,
    settings: EditSettings,
    resources: Resources | None = None,
    cache: Path | None = None,
    on_step: Callable[[float], None] | None = None,
    lasting_cache: Path | None = None,
) -> Manifest:
    """Writes a checkpoint to `out`; its manifest's `results` are an `Outcome`. Raises `ValueError` or `OSError`.

    The same call after a kill resumes. `cache` keeps circuits and Fisher information for runs with other settings.
    `lasting_cache` takes its place for what no example decides, which also serves edits of other subjects.
    `on_step` gets the share of the present stage's steps that are done.
    """
    resources, source = resources or Resources(), Source.find(model)
    shapes = source.on_meta_device()
    sets = Sets.encode(shapes, data, settings)
    origin, ancestor = _origin(data), _ancestor(data, settings)
    if ancestor:
        check_comparable(source, ancestor)
    origin = None if origin and origin.weights_sha256 == source.weights_sha256 else origin
    memory = settings.peak_memory(shapes, sets) + (bool(origin) + bool(ancestor)) * FLOAT * count_weights(shapes)
    roles = ("forget", "retain", "check_forget", "check_retain")
    hashes = {role: hash_examples(examples) for role in roles if (examples := getattr(data, role))}
    described = settings.model_dump(mode="json")
    with open_workspace(source, out, resources) as workspace:
        loaded = workspace.load(memory)
        model_key = key_of_model(source, resources.autocast)
        tokens = [item.whole.tokens for item in sets.forget]  # which the tokeniser and its chat template decide
        asked = [list(sets.names), list(sets.withheld_names), [item.supplied_entity for item in sets.forget]]
        asked += [list(sets.erased_names), [ancestor and ancestor.weights_sha256]]
        run_key = key_of(model_key, hashes, tokens, asked, settings.method, described, origin and origin.weights_sha256)
        folder, cache = workspace.folder, cache or workspace.folder
        files = Files(model_key, run_key, cache, lasting_cache or cache, folder, resources.save_every, workspace.draft)
        job = Job(
            loaded,
            sets,
            settings,
            files,
            progress=resources.progress,
            origin=origin,
            on_step=on_step,
            ancestor=ancestor,
        )
        job.details["estimated_memory_gb"] = round(memory / GB, 2)
        job.details |= {"ancestor_sha256": ancestor.weights_sha256} if ancestor else {}
        settings.run(job)
        workspace.round(loaded, settings.seed)
        outcome = job.outcome()
        if not outcome.share_of_weights_changed:
            raise UnchangedError(
                "No weight changed, so nothing was saved. If the first step broke the utility floor, lower "
                "--learning-rate or --utility-floor."
            )
        return workspace.publish(
            loaded,
            method=settings.method,
            settings=described,
            forget_set_ids=list(data.forget_set_ids) or [f"sha256:{hashes['forget']}"],
            data=hashes,
            results=outcome.model_dump(mode="json"),
        )


def edit_model(
    model: LanguageModel, data: EditData, settings: EditSettings, observe: Observer | None = None
) -> Outcome:
    """Changes `model` in place, and writes nothing. `observe` gets the model and the steps so far at every check."""
    settings.edited_weights(model)  # refuses layers that the model lacks
    sets = Sets.encode(model, data, settings)
    job = Job(model, sets, settings, observe=observe, origin=_origin(data), ancestor=_ancestor(data, settings))
    settings.run(job)
    return job.outcome()


def _origin(data: EditData) -> Source | None:
    return Source.find(data.origin) if data.origin else None


def _ancestor(data: EditData, settings: EditSettings) -> Source | None:
    return Source.find(data.ancestor) if data.ancestor and settings.reads_ancestor else None
