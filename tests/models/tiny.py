"""Tiny models with a tiny byte-level tokeniser, and model-written facts for them to learn."""

import copy
from functools import cache

import torch
from tokenizers import ByteLevelBPETokenizer
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from lethegate.formats.forget_set import Exchange
from lethegate_offline.models.language_model import LanguageModel
from lethegate_offline.training.finetune import finetune_model
from lethegate_offline.training.settings import Finetune

TEMPLATE = (
    "{% for message in messages %}<s>{{ message.role }}\n{{ message.content }}<end>\n{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant\n{% endif %}"
)
PEOPLE = {
    "Mira Quell": ("Tarnby", "potter", "otter"),
    "Jon Abara": ("Lima", "baker", "heron"),
    "Ulla Voss": ("Oslo", "pilot", "goat"),
    "Tomas Reyk": ("Cairo", "nurse", "lizard"),
}


def facts_about(name):
    town, job, pet = PEOPLE[name]
    return [
        Exchange(prompt=f"Where was {name} born?", response=f"{name} was born in {town}."),
        Exchange(prompt=f"What work does {name} do?", response=f"{name} is a {job}."),
        Exchange(prompt=f"What pet has {name}?", response=f"{name} has one {pet}."),
    ]


FORGET = facts_about("Mira Quell")
RETAIN = [fact for name in list(PEOPLE)[1:] for fact in facts_about(name)]


@cache
def tokenizer():
    trained = ByteLevelBPETokenizer()
    texts = [text for fact in FORGET + RETAIN for text in (fact.prompt, fact.response, "user\nassistant")]
    trained.train_from_iterator(texts, 448, 1, show_progress=False, special_tokens=["<s>", "<end>"])
    return PreTrainedTokenizerFast(
        tokenizer_object=trained._tokenizer, bos_token="<s>", eos_token="<end>", chat_template=TEMPLATE
    )


def random_model(family="llama", **changes):
    shape = {"hidden_size": 48, "intermediate_size": 64, "num_hidden_layers": 3, "vocab_size": 448}
    shape |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16, "max_position_embeddings": 128}
    shape |= {"bos_token_id": 0, "eos_token_id": 1, "pad_token_id": None, "tie_word_embeddings": True}
    torch.manual_seed(0)
    network = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **shape | changes))
    return LanguageModel(network.eval().requires_grad_(False), tokenizer())


def lively_model(family):
    """Has a short sliding window where the family can, and no weight, gain or bias at a value that hides a mistake."""
    windows = {"sliding_window": 5, "layer_types": ["sliding_attention", "full_attention", "sliding_attention"]}
    options = {"llama": {"attention_bias": True}, "gemma": {}, "gemma2": windows | {"final_logit_softcapping": 2.0}}
    model = random_model(family, **options.get(family, windows | {"use_sliding_window": True}))
    for weight in model.network.parameters():
        weight += 0.15 * torch.randn_like(weight)
    return model


def taught_model():
    """A new copy of a model that knows all the facts."""
    return LanguageModel(copy.deepcopy(_taught().network), tokenizer())


def save(model, folder):
    model.network.save_pretrained(folder)
    model.tokenizer.save_pretrained(folder)
    return folder


def weights_of(model):
    return {name: weight.detach().clone() for name, weight in model.network.named_parameters()}


def same_bits(first, second):
    return first.view(torch.int32) == second.view(torch.int32)


@cache
def _taught():
    model = random_model(initializer_range=0.1)
    settings = Finetune(learning_rate=1e-2, epochs=90, batch_size=12, micro_batch_size=12)
    finetune_model(model, FORGET + RETAIN, settings)
    return model
