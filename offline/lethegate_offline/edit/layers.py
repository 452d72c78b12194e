"""The weights that each method may edit."""

from lethegate_offline.edit.settings import Cir, Clue, EditSettings, Fdcu, Rmu
from lethegate_offline.models.language_model import LanguageModel


def edited_weights(model: LanguageModel, settings: EditSettings) -> list[str]:
    """Raises `ValueError` if the model lacks the layers that the settings name."""
    if isinstance(settings, Fdcu | Cir):
        return model.weight_names(late_layers(model, settings), "mlp.")
    if isinstance(settings, Rmu):
        return model.weight_names(steered_layers(model, settings), "down_proj" if settings.weights == "down" else "")
    if isinstance(settings, Clue):
        last = steered_layers(model, settings)[1] if settings.loss == "rmu" else len(model.layers) - 1
        return model.weight_names(settings.layers or (0, last), "_proj.")
    return model.weight_names(settings.layers)


def late_layers(model: LanguageModel, settings: EditSettings) -> tuple[int, int]:
    """By default 22 to 26 of 30, and 24 to 28 of 32 as in FDCU's paper."""
    depth = len(model.layers)
    return settings.layers or (depth * 3 // 4, max(depth * 3 // 4, round(depth * 0.9) - 1))


def steered_layers(model: LanguageModel, settings: EditSettings) -> tuple[int, int]:
    """RMU steers the output of the last of them. By default they are the three below the middle."""
    last = max(len(model.layers) // 2 - 1, 0)
    return settings.layers or (max(last - 2, 0), last)
