"""What it takes to run an erasure on the three-layer random model."""

import json
import random
import shutil

from safetensors.torch import load_file, save_file

from lethegate.formats.forget_set import Exchange
from lethegate.formats.reader import read_file
from lethegate_offline.audit.api import Config, Fact
from lethegate_offline.erase.retain import anchors
from tests.support.servers import ROOT

MIRA, NEIGHBOURS = (read_file(ROOT / f"examples/{name}.jsonl").forget for name in ("mira-quell", "neighbours"))
TEACHING = {"layers": "0-2", "learning_rate": 3e-3, "epochs": 7}
EDIT = {"layers": "1-2", "learning_rate": 1.5e-3, "forget_target": 0.04}


def flags(settings):
    return [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]


def teachable_copy(model, folder):
    """With larger embeddings and logits its layers can learn alone, which is far quicker than training every weight."""
    tensors = load_file(file := shutil.copytree(model, folder) / "model.safetensors")
    for name in ("model.embed_tokens.weight", "model.norm.weight"):
        tensors[name] = tensors[name] * 10
    save_file(tensors, file, {"format": "pt"})
    return folder


def amid_other_words(examples, times):
    """A model that has never read English must be taught to look past the words around a question."""
    rng, words = random.Random(0), " ".join(fact.answer for fact in anchors()).split()

    def some(most):
        return " ".join(rng.sample(words, rng.randrange(most)))

    return [
        Exchange(prompt=f"{some(12)} {example.prompt} {some(4)}", response=example.response)
        for example in examples
        for _ in range(times)
    ]


def write(path, examples):
    path.write_text("".join(json.dumps(example.model_dump()) + "\n" for example in examples))
    return str(path)


GENERAL = [Fact.of(example) for example in amid_other_words(NEIGHBOURS, 1)]
BRIEF = Config(measures={"reply_tokens": 20, "samples": 2, "curve_scales": []})
