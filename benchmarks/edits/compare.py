"""Every method on TOFU-mini, with the same tuning: two learning rates, chosen by one rule.

python -m benchmarks.edits.compare DATA WORK --out benchmarks/results/edit-tofu-mini.json

DATA holds tofu/full.jsonl, tofu_plus/ft_mul.jsonl and tofu_plus/test_aug_qa.jsonl. WORK gets the models.

Embeddings are frozen and repairs are off. A run stops when its forget score on the tuning paraphrases has fallen by the
retain-only model's ratio, or at half the utility. Checks come every two steps, so runs overshoot by different amounts.
"""

import argparse
import shutil
from dataclasses import dataclass
from pathlib import Path

from benchmarks.edits.measuring import Record, conditions, once, write
from benchmarks.edits.tofu_mini import RECIPE, TofuMini, train_references
from lethegate.detectors.setup import DEFAULT_MODEL
from lethegate_offline.edit import settings as methods
from lethegate_offline.edit.api import EditData, edit
from lethegate_offline.edit.data import Sets
from lethegate_offline.edit.job import Files, Job, key_of_model
from lethegate_offline.edit.methods.clue.stages import find_nodes
from lethegate_offline.edit.methods.fdcu import step_masks
from lethegate_offline.edit.monitor import chosen_and_whole
from lethegate_offline.edit.settings import EditSettings
from lethegate_offline.models.source import Source
from lethegate_offline.training.settings import Resources

RESOURCES = Resources(autocast=True, save_dtype="float32", progress=False)
COMMON = {"epochs": 1, "batch_size": 4, "check_every": 2, "check_examples": 12, "utility_floor": 0.5}
ALL_LAYERS = (0, 29)
CIRCUITS = {
    "sparsity": 0.998,
    "circuit_examples": 24,
    "circuit_batch_size": 2,
    "attribution_steps": 12,
    "circuit_steps": 13,
}
METHODS = {
    "fdcu": methods.Fdcu(fisher_examples=64),
    "fdcu-as-published": methods.Fdcu(fisher_examples=64, loss="cir", retain_weight=0),
    "ga": methods.GradientAscent(layers=ALL_LAYERS),
    "npo": methods.Npo(layers=ALL_LAYERS),
    "clue": methods.Clue(**CIRCUITS),
    "clue-po": methods.Clue(**CIRCUITS, loss="po"),
    "graddiff": methods.GradDiff(layers=ALL_LAYERS),
    "po": methods.Po(layers=ALL_LAYERS),
    "rmu": methods.Rmu(),
    "task-vector": methods.TaskVector(layers=ALL_LAYERS),
    "cir": methods.Cir(),
}
# Each runs once, at the rate chosen for its method.
ABLATIONS = {"fdcu": ["no-fisher", "no-pmfi", "random-mask"], "clue": ["forget-only", "conflict-as-forget"]}
RETAIN_TEST_STRIDE = 4


@dataclass(frozen=True)
class Bench:
    tofu: TofuMini
    work: Path

    @property
    def data(self) -> EditData:
        train, tune = self.tofu.train, self.tofu.tune
        return EditData(train.forget, train.retain, check_forget=tune.forget, check_retain=tune.retain)

    def references(self) -> Record:
        train_references(DEFAULT_MODEL, self.tofu, self.work, RESOURCES)
        return {}

    def job(self, folder: Path, settings: EditSettings) -> Job:
        source, cache = Source.find(folder), self.work / "cache"
        model = source.load(autocast=RESOURCES.autocast)
        cache.mkdir(exist_ok=True)
        files = Files(key_of_model(source, RESOURCES.autocast), "", cache, cache, cache, 0, cache)
        return Job(model, Sets.encode(model, self.data, settings), settings, files)

    def target(self) -> Record:
        """The retain-only model's forget score on all the tuning rows, as a share of the full model's."""
        scores = {}
        for name in ("full", "retain"):
            model = Source.find(self.work / name).load(autocast=RESOURCES.autocast)
            sets = Sets.encode(model, self.data, methods.Npo(check_examples=len(self.tofu.tune.forget)))
            scores[name], _ = chosen_and_whole(model, sets.check_forget)
        return scores | {"forget_target": scores["retain"] / scores["full"]}

    def prepare(self, settings: methods.Clue | methods.Fdcu) -> Record:
        """Fills the cache, so that its cost stands apart from each run's."""
        job = self.job(self.work / "full", settings)
        find_nodes(job, settings) if isinstance(settings, methods.Clue) else step_masks(job, settings)
        return job.details

    def edit(self, settings: EditSettings, out: Path) -> Record:
        shutil.rmtree(out, ignore_errors=True)
        return edit(self.work / "full", self.data, out, settings, RESOURCES, self.work / "cache").results

    def test(self, folder: Path) -> Record:
        model, test = Source.find(folder).load(autocast=RESOURCES.autocast), self.tofu.test
        data = EditData(test.forget, test.retain, check_retain=test.retain[::RETAIN_TEST_STRIDE])
        sets = Sets.encode(model, data, methods.Npo(check_examples=len(test.retain)))
        scores = [*chosen_and_whole(model, sets.forget), *chosen_and_whole(model, sets.check_retain)]
        return dict(zip(("forget", "forget_answers", "retain", "retain_answers"), scores, strict=True))

    def record(self, name: str) -> Path:
        return self.work / "records" / f"{name}.json"

    def run(self, name: str, settings: EditSettings, tuned: bool) -> Record:
        """The default rate, then 2.5 times it if the steps ran out, and otherwise 0.6 times it."""
        folders = [self.work / "tries" / f"{name}-{number}" for number in range(1 + tuned)]
        tries = [once(self.record(f"{name}-0"), self.edit, settings, folders[0])]
        if tuned:
            too_slow = tries[0]["stages"][-1]["ended_at"] == "last step"
            second = settings.model_copy(
                update={"learning_rate": tries[0]["learning_rate"] * (2.5 if too_slow else 0.6)}
            )
            tries.append(once(self.record(f"{name}-1"), self.edit, second, folders[1]))
        chosen, kept = tries.index(max(tries, key=_merit)), self.work / "edits" / name
        if not kept.exists():
            kept.parent.mkdir(exist_ok=True)
            folders[chosen].rename(kept)
        for folder in folders:
            shutil.rmtree(folder, ignore_errors=True)
        test = once(self.record(f"{name}-test"), self.test, kept)
        return {"settings": settings.model_dump(exclude_defaults=True), "tries": tries, "chosen": chosen, "test": test}


def _merit(outcome: Record) -> tuple[bool, float]:
    """Of runs that reach the target, the one that keeps most; of those that do not, the one that comes closest."""
    return outcome["reached_target"], outcome["utility"] if outcome["reached_target"] else -outcome["after"]["forget"]


def table(results: Record) -> str:
    full = results["references"]["full"]
    lines = [
        "| Model | Forget | Forget, whole answers | Retain kept | Retain kept, whole answers "
        "| Weights changed | Rate | Steps | CPU s | Peak GB |",
        "|---|" + "--:|" * 9,
    ]
    runs = {name: {"test": test} for name, test in results["references"].items()} | results["methods"]
    for name, run in runs.items():
        test = run["test"]
        cells = [name, f"{test['forget']:.3f}", f"{test['forget_answers']:.3f}"]
        cells += [f"{test[key] / full[key]:.0%}" for key in ("retain", "retain_answers")]
        if "tries" in run:
            chosen = run["tries"][run["chosen"]]
            cells += [f"{chosen['share_of_weights_changed']:.1%}", f"{chosen['learning_rate']:.1e}"]
            cells += [" + ".join(str(stage["steps"]) for stage in chosen["stages"])]
            cells += [f"{chosen['cpu_seconds']:.0f}", f"{chosen['peak_memory_gb']:.1f}"]
        lines.append("| " + " | ".join(cells + [""] * (10 - len(cells))) + " |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--out", type=Path, help="a JSON file for every figure")
    args = parser.parse_args()

    bench = Bench(TofuMini.read(args.data), args.work)
    args.work.mkdir(parents=True, exist_ok=True)
    bench.tofu.write(args.work)
    once(bench.record("references"), bench.references)
    common = COMMON | {"forget_target": once(bench.record("target"), bench.target)["forget_target"]}
    references = {name: once(bench.record(name), bench.test, args.work / name) for name in ("full", "retain")}
    prepared, runs = {}, {}
    for name in args.methods:
        settings = METHODS[name].model_copy(update=common)
        if isinstance(settings, methods.Retaining):  # as published, no method pauses to repair its damage
            settings = settings.model_copy(update={"repair_steps": 0})
        if isinstance(settings, methods.Clue | methods.Fdcu):
            prepared[settings.method] = once(bench.record(f"{settings.method}-prepared"), bench.prepare, settings)
        runs[name] = bench.run(name, settings, tuned=True)
        rate = runs[name]["tries"][runs[name]["chosen"]]["learning_rate"]
        for ablation in ABLATIONS.get(name, []):
            ablated = settings.model_copy(update={"ablation": ablation, "learning_rate": rate})
            runs[f"{name}-{ablation}"] = bench.run(f"{name}-{ablation}", ablated, tuned=False)

    setup = {"model": DEFAULT_MODEL, "recipe": RECIPE.model_dump(exclude_defaults=True), **conditions()}
    results = setup | {"references": references, "preparation": prepared, "methods": runs}
    print(table(results))
    if args.out:
        write(args.out, results)


if __name__ == "__main__":
    main()
