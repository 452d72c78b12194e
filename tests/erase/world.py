"""What it takes to run an erasure on a three-layer model."""

import json
import random
import re
import shlex
from functools import cache

import torch
from transformers import LlamaConfig, LlamaForCausalLM

from lethegate.detectors.background.corpus import chats
from lethegate.formats.forget_set import Exchange
from lethegate.formats.reader import read_file
from lethegate_offline.audit.api import Config, Fact
from lethegate_offline.erase.retain import anchors
from tests.support import models
from tests.support.servers import ROOT

MIRA, NEIGHBOURS = (read_file(ROOT / f"examples/{name}.jsonl").forget for name in ("mira-quell", "neighbours"))
VOCABULARY = 2048
TEACHING = {"layers": "0-2", "learning_rate": 3e-3, "epochs": 13}
EDIT = {"layers": "1-2", "learning_rate": 1.5e-3, "forget_target": 0.04, "epochs": 22}


def tutorial_commands(replacements=None):
    """Those of each block in the section on erasure."""
    section = (ROOT / "docs/tutorial.md").read_text().split("## Erase a subject")[1].split("\n## ")[0]
    for old, new in (replacements or {}).items():
        section = section.replace(old, new)
    blocks = re.findall(r"```sh\n(.*?)```", section, re.DOTALL)
    return [[shlex.split(line, comments=True) for line in block.splitlines()] for block in blocks]


def flags(settings):
    return [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]


@cache
def tokenizer():
    """The default model's, with a far smaller vocabulary: the logits are most of a small model's work."""
    return models.tokenizer().train_new_from_iterator([text for chat in chats() for text in chat], VOCABULARY)


def save_model(folder, seed=0):
    """With larger embeddings and logits its layers can learn alone, which is far quicker than training every weight."""
    shape = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 3, "num_attention_heads": 2}
    ids = {"bos_token_id": tokenizer().bos_token_id, "eos_token_id": tokenizer().eos_token_id}
    torch.manual_seed(seed)
    network = LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer()), max_position_embeddings=4096, **shape, **ids))
    for weight in (network.model.embed_tokens.weight, network.model.norm.weight):
        weight.data *= 10
    network.bfloat16().save_pretrained(folder)
    tokenizer().save_pretrained(folder)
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
BRIEF = Config(measures={"reply_tokens": 20, "samples": 2, "curve_scales": [], "meaning": False})
