"""An edit's peak memory, estimated from the model's shapes and the examples' lengths."""

from lethegate_offline.edit.clue.graph import Graph
from lethegate_offline.edit.data import Sets, rows_of
from lethegate_offline.edit.layers import edited_weights, late_layers
from lethegate_offline.edit.settings import Cir, Clue, EditSettings, Fdcu
from lethegate_offline.models.language_model import LanguageModel
from lethegate_offline.training.memory import FLOAT, longest, training_bytes

# For each trained weight: its gradient, two moments, its original value and its value at the last check.
_COPIES = 5


def estimate(model: LanguageModel, sets: Sets, settings: EditSettings) -> float:
    """In bytes. CLUE's nodes are not known yet, so it is taken to edit them all."""
    at_once = min(settings.batch_size, settings.micro_batch_size, len(sets.forget))
    rows = longest(rows_of(sets.forget), at_once)
    if getattr(settings, "retain_weight", 0):
        rows += longest(rows_of(sets.retain), at_once)
    masked = 2 if isinstance(settings, Fdcu) else 1 if isinstance(settings, Clue) else 0
    training = training_bytes(model, edited_weights(model, settings), _COPIES + masked, rows)
    width = model.network.config.hidden_size
    if isinstance(settings, Fdcu | Cir):
        first, last = late_layers(model, settings)
        return training + FLOAT * width * (last - first + 1) * sum(len(item.row.scored) for item in sets.forget)
    if isinstance(settings, Clue):
        graph, examples = Graph.of(model), rows_of(sets.forget + sets.retain)
        batch = longest(examples, settings.circuit_batch_size)
        gated = (len(graph.sources) + 2 * len(graph.receivers)) * sum(len(row.tokens) for row in batch)
        recorded = 8 * graph.layers * sum(len(row.tokens) for row in longest(examples, settings.circuit_examples))
        circuits = training_bytes(model, model.weight_names((0, graph.layers - 1), "self_attn"), 1, batch)
        return max(training, circuits + FLOAT * width * (gated + recorded))
    return training
