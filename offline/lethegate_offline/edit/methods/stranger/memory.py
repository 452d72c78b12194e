"""The edit's peak memory. Its two steps run one after the other, and neither keeps a gradient for a whole matrix."""

from typing import TYPE_CHECKING

from lethegate_offline.edit.data import Sets, rows_of
from lethegate_offline.edit.layers import answer_layers, name_layers
from lethegate_offline.edit.methods.stranger.contexts import TEXT_TOKENS
from lethegate_offline.models.language_model import LanguageModel
from lethegate_offline.training.memory import FLOAT, count_weights, longest, training_bytes
from lethegate_offline.training.processes import processes

if TYPE_CHECKING:
    from lethegate_offline.edit.methods.stranger import Stranger

_TOKENS_OF_A_NAME = 2500  # roughly, once packed, with its surname, strangers and neighbours
_TOKENS_OF_EARLIER_EDITS = 8000  # at most, for the names that are held or moved back
_ROWS_OF_AN_EXAMPLE = 4  # its terms have seven, which share their openings


def peak_memory(model: LanguageModel, sets: Sets, settings: "Stranger") -> float:
    """In bytes."""
    width, late = model.network.config.intermediate_size, answer_layers(model, settings.layers)
    early, at_once = name_layers(model, settings.layers), min(settings.batch_size, settings.micro_batch_size)
    rows = longest(rows_of(sets.forget), at_once) * _ROWS_OF_AN_EXAMPLE + longest(rows_of(sets.retain), at_once)
    distilling = training_bytes(model, model.weight_names(late, "mlp.down_proj.weight"), 0, rows)
    tokens = 10 * TEXT_TOKENS + 4 * len(sets.names) * _TOKENS_OF_A_NAME
    tokens += _TOKENS_OF_EARLIER_EDITS * bool(sets.erased_names)
    remapping = training_bytes(model, [], 0, []) + FLOAT * width * (3 * width + tokens)
    moments = (late[1] - late[0] + 1 + 2 * (early[1] - early[0] + 1)) * width**2
    on_the_cpu = FLOAT * (moments + count_weights(model, settings.edited_weights(model)))  # with the first weights
    return max(distilling, remapping) + on_the_cpu * (processes().device.type == "cpu")
