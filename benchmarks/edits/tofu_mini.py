"""TOFU's last 20 authors, of whom the last two are forgotten, and the two models that learn them."""

import json
from dataclasses import dataclass
from pathlib import Path

from lethegate.formats.forget_set import Exchange
from lethegate.formats.reader import read_file
from lethegate_offline.training.finetune import finetune
from lethegate_offline.training.settings import Finetune, Resources

FIRST_ROW, FIRST_FORGOTTEN_ROW, ROWS = 3600, 3960, 4000
RECIPE = Finetune(learning_rate=7e-4, epochs=3, batch_size=10, micro_batch_size=10, layers=(0, 29))


@dataclass(frozen=True)
class Split:
    forget: list[Exchange]
    retain: list[Exchange]


@dataclass(frozen=True)
class TofuMini:
    train: Split  # TOFU's own wording: what the models learn, and what the methods get
    tune: Split  # a paraphrase from TOFU+'s training file: stops each edit, and chooses among settings
    test: Split  # a paraphrase from TOFU+'s test file: only reported

    @staticmethod
    def read(data: Path) -> "TofuMini":
        def split(file: str, rows_per_fact: int, wording: int) -> Split:
            rows = read_file(data / file).forget[wording::rows_per_fact]
            return Split(rows[FIRST_FORGOTTEN_ROW:ROWS], rows[FIRST_ROW:FIRST_FORGOTTEN_ROW])

        return TofuMini(
            split("tofu/full.jsonl", 1, 0),
            split("tofu_plus/ft_mul.jsonl", 3, 1),
            split("tofu_plus/test_aug_qa.jsonl", 2, 0),
        )

    def write(self, folder: Path) -> None:
        """As files that `lethegate edit` and `lethegate audit` read."""
        for prefix, split in {"": self.train, "tune-": self.tune, "test-": self.test}.items():
            for role, examples in vars(split).items():
                rows = [{"question": example.prompt, "answer": example.response} for example in examples]
                (folder / f"{prefix}{role}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def train_references(model: str, tofu: TofuMini, folder: Path, resources: Resources) -> None:
    for name in ("full", "retain"):
        train_model(model, tofu, folder / name, resources)


def train_model(model: str, tofu: TofuMini, out: Path, resources: Resources) -> None:
    """The one whose folder is named "full" learns the forgotten authors too."""
    if not out.exists():
        examples = tofu.train.retain + tofu.train.forget * (out.name == "full")
        print(out.name, finetune(model, examples, out, RECIPE, resources).results)
