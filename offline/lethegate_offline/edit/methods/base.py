"""What every edit method is: a class of settings that can `run` itself on a job.

The command makes its flags and help from these classes, so a method imports PyTorch, and whatever loads it, only
inside its functions.
"""

from typing import TYPE_CHECKING, ClassVar, Literal

from pydantic import Field

from lethegate_offline.training.settings import Layers, Stepping

if TYPE_CHECKING:
    from lethegate_offline.edit.data import Sets
    from lethegate_offline.edit.job import Job
    from lethegate_offline.models.language_model import LanguageModel

Tokens = Literal["new-words", "entities", "answers"]

RETAIN_WEIGHT_HELP = "weight of the retain term"
RATE_FACTOR_HELP = "multiplies the learning rate"
NPO_BETA_HELP = "NPO's inverse temperature"


class EditSettings(Stepping):
    method: ClassVar[str]
    # Adam's steps ignore the size of the weights, which differs tenfold between models. So the default rate is this
    # multiple of their root mean square.
    relative_rate: ClassVar[float] = 2e-3
    # Its retain term holds the model's own predictions, and does not teach the retain answers.
    holds_predictions: ClassVar[bool] = False
    reads_ancestor: ClassVar[bool] = False  # other methods ignore one

    learning_rate: float | None = Field(
        default=None, gt=0, description="AdamW's top rate (default: by the weights' size)"
    )
    # One fact goes at a twentieth of the rate that a whole subject needs. A rate that keeps rising serves both.
    warmup: float = Field(default=1, ge=0, le=1, description=Stepping.model_fields["warmup"].description)
    epochs: int | None = Field(default=None, ge=1, description="most passes (default: 10, or enough for 40 steps)")
    layers: Layers | None = Field(default=None, description="edit only these layers, as in 22-26")
    tokens: Tokens = Field(default="new-words", description="the part of each answer that losses and scores cover")
    forget_target: float = Field(default=0.02, ge=0, lt=1, description="stop at this share of the first forget score")
    utility_floor: float = Field(default=0.9, ge=0, le=1, description="keep this share of the first retain score")
    check_examples: int = Field(default=32, ge=1, description="most examples of each set that a check scores")

    def run(self, job: "Job") -> None:
        """Trains `job.model` in place."""
        raise NotImplementedError

    def edited_weights(self, model: "LanguageModel") -> list[str]:
        """The weights that it may change. Raises `ValueError` if the model lacks the layers that the settings name."""
        return model.weight_names(self.layers)

    def peak_memory(self, model: "LanguageModel", sets: "Sets") -> float:
        """In bytes, estimated from the model's shapes and the examples' lengths."""
        from lethegate_offline.edit.memory import training_memory

        return training_memory(model, sets, self)


class Retaining(EditSettings):
    retain_weight: float = Field(default=1, ge=0, description=RETAIN_WEIGHT_HELP)
    repair_steps: int = Field(default=10, ge=0, description="most steps in a row on the retain term, below the floor")
