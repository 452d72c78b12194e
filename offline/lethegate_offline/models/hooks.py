"""Reads and overwrites what a model's modules return."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager

from torch import Tensor, nn

from lethegate_offline.models.language_model import LanguageModel


@contextmanager
def outputs_of(modules: Iterable[nn.Module]) -> Iterator[list[Tensor]]:
    """Fills a list with the modules' outputs, in the order in which they run."""
    outputs: list[Tensor] = []
    with ExitStack() as hooks:
        for module in modules:
            hooks.enter_context(module.register_forward_hook(lambda _, __, output: outputs.append(output)))
        yield outputs


@contextmanager
def inputs_of(modules: Iterable[nn.Module]) -> Iterator[list[Tensor]]:
    """Fills a list with the modules' first arguments, in the order in which they run."""
    inputs: list[Tensor] = []
    with ExitStack() as hooks:
        for module in modules:
            hooks.enter_context(module.register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[0])))
        yield inputs


@contextmanager
def patched(module: nn.Module, change: Callable[[Tensor], Tensor]) -> Iterator[None]:
    with module.register_forward_hook(lambda _, __, output: change(output)):
        yield


@contextmanager
def stopping_after(model: LanguageModel, layer: int) -> Iterator[None]:
    """Later layers do not run, so logits mean nothing."""
    config = model.network.config
    depth, config.num_hidden_layers = config.num_hidden_layers, layer + 1
    try:
        yield
    finally:
        config.num_hidden_layers = depth
