"""Scores and hidden states can be compared only between models that differ in nothing but their weights."""

import json
from typing import Any

from lethegate_offline.models.source import Source

# Training tools rewrite these, and no score depends on them.
_HARMLESS = ("architectures", "attention_dropout", "dtype", "initializer_range", "transformers_version", "use_cache")


def check_comparable(original: Source, other: Source) -> None:
    ours, theirs = _architecture(original), _architecture(other)
    for key in sorted(ours.keys() & theirs.keys(), key=lambda key: (key != "model_type", key)):
        if ours[key] != theirs[key]:
            raise ValueError(
                f"{other.name} has another architecture than {original.name}: "
                f"its {key} is {theirs[key]}, not {ours[key]}."
            )
    ours, theirs = _tokeniser(original), _tokeniser(other)
    for part in ours:
        if ours[part] != theirs[part]:
            raise ValueError(f"{other.name} has another tokeniser than {original.name}: its {part} differs.")


def _architecture(source: Source) -> dict[str, Any]:
    return {
        key: value
        for key, value in source.config.to_dict().items()
        if not (key in _HARMLESS or key.startswith(("_", "transformers.js")) or key.endswith("_token_id"))
    }


def _tokeniser(source: Source) -> dict[str, Any]:
    tokenizer = source.tokenizer
    described = json.loads(tokenizer.backend_tokenizer.to_str())
    return {
        "vocabulary": (tokenizer.get_vocab(), described["model"]),
        "splitting of text": (described["normalizer"], described["pre_tokenizer"], tokenizer("")["input_ids"]),
        "chat template": tokenizer.chat_template,
    }
