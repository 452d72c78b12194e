"""The default layers of the methods that edit only a few."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lethegate_offline.models.language_model import LanguageModel


def late_layers(model: "LanguageModel", chosen: tuple[int, int] | None) -> tuple[int, int]:
    """By default 22 to 26 of 30, and 24 to 28 of 32 as in FDCU's paper."""
    depth = len(model.layers)
    return chosen or (depth * 3 // 4, max(depth * 3 // 4, round(depth * 0.9) - 1))


def steered_layers(model: "LanguageModel", chosen: tuple[int, int] | None) -> tuple[int, int]:
    """RMU steers the output of the last of them. By default they are the three below the middle."""
    last = max(len(model.layers) // 2 - 1, 0)
    return chosen or (max(last - 2, 0), last)


def early_layers(model: "LanguageModel", chosen: tuple[int, int] | None) -> tuple[int, int]:
    """By default 3 to 6 of 30, and 4 to 7 of 32 as in ELM's paper."""
    depth = len(model.layers)
    return chosen or (depth // 8, max(depth // 8, depth // 4 - 1))


def mlp_matrices(model: "LanguageModel", layers: tuple[int, int]) -> list[str]:
    """In the order in which they run."""
    return [name for name in model.weight_names(layers, "mlp.") if name.endswith(".weight")]


def name_layers(model: "LanguageModel", chosen: tuple[int, int] | None) -> tuple[int, int]:
    """The first of the `chosen`. By default 0 to 4 of 30: by then a model has looked a name up."""
    first, last = chosen or (0, len(model.layers) - 1)
    return first, min(last, first + round(len(model.layers) * 0.13))


def answer_layers(model: "LanguageModel", chosen: tuple[int, int] | None) -> tuple[int, int]:
    """By default the later half, in which a model writes its answer."""
    return chosen or (len(model.layers) // 2, len(model.layers) - 1)
