"""Each method's settings. The command makes its flags and help from these, so nothing here may load PyTorch."""

from typing import ClassVar, Literal

from pydantic import Field

from lethegate_offline.training.settings import Layers, Stepping

Tokens = Literal["new-words", "entities", "answers"]

_RETAIN_WEIGHT = "weight of the retain term"
_NPO_BETA = "NPO's inverse temperature"


class EditSettings(Stepping):
    method: ClassVar[str]
    # Adam's steps ignore the size of the weights, which differs tenfold between models. So the default rate is this
    # multiple of their root mean square.
    relative_rate: ClassVar[float] = 2e-3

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


class Retaining(EditSettings):
    retain_weight: float = Field(default=1, ge=0, description=_RETAIN_WEIGHT)
    repair_steps: int = Field(default=10, ge=0, description="most steps in a row on the retain term, below the floor")


class GradientAscent(EditSettings):
    """Gradient ascent on the forget set."""

    method = "ga"


class GradDiff(Retaining):
    """Gradient ascent on the forget set, and descent on the retain set."""

    method = "graddiff"


class Npo(Retaining):
    """Negative preference optimisation: ascent that eases off once an answer is unlikely."""

    method = "npo"
    beta: float = Field(default=0.1, gt=0, description=_NPO_BETA)


class Po(Retaining):
    """Teaches "I don't know". This hides answers, and does not erase them."""

    method = "po"


class Rmu(Retaining):
    """Steers one layer's output on the forget set to a random direction."""

    method = "rmu"
    relative_rate = 0.05
    steering: float | None = Field(default=None, gt=0, description="the target's norm (default: the output's own)")
    weights: Literal["down", "all"] = Field(default="down", description="the down projections, or whole layers")


class TaskVector(EditSettings):
    """Overfits the forget set, then moves the weights the opposite way."""

    method = "task-vector"
    scale: float = Field(default=5, gt=0, description="the largest multiple of the task vector to subtract")
    scale_steps: int = Field(default=10, ge=1, description="checks on the way there")


class Cir(EditSettings):
    """CIR's loss with no mask. This is not the published CIR, which also projects its updates."""

    method = "cir"
    relative_rate = 0.02


class Fdcu(Retaining):
    """Masks each step by what the retain set needs, and by what produces the forget answers."""

    method = "fdcu"
    relative_rate = 0.2
    loss: Literal["cir", "ga"] = Field(default="ga", description="the paper uses cir for knowledge")
    alpha: float = Field(default=50, ge=0, description="strength of the Fisher mask")
    beta: float = Field(default=20, ge=0, description="strength of the PMFI mask")
    fisher_examples: int = Field(default=256, ge=1, description="most retain examples for the Fisher information")
    retain_weight: float = Field(default=1, ge=0, description=f"{_RETAIN_WEIGHT}, which published FDCU lacks")
    ablation: Literal["no-fisher", "no-pmfi", "random-mask"] | None = Field(default=None, description="for comparison")


class Clue(Retaining):
    """Finds the circuits of both sets, and trains only the forget nodes and then the conflict nodes."""

    method = "clue"
    loss: Literal["npo", "ga", "po", "rmu"] = Field(default="npo", description="the forget loss")
    beta: float = Field(default=0.1, gt=0, description=_NPO_BETA)
    forget_epochs: int | None = Field(default=None, ge=1, description="of the first stage (default: a fifth of epochs)")
    sparsity: float = Field(default=0.97, gt=0, lt=1, description="share of the edges that a circuit leaves out")
    circuit_steps: int = Field(default=15, ge=1, description="steps of Edge Pruning for each of the four circuits")
    circuit_batch_size: int = Field(default=4, ge=1, description="examples in each of those steps")
    circuit_examples: int = Field(default=64, ge=1, description="most examples of each set that circuits are found on")
    attribution_steps: int = Field(default=10, ge=0, description="gradient passes that give Edge Pruning a warm start")
    solver_seconds: float = Field(default=600, gt=0, description="give up on the solver after this long")
    ablation: Literal["forget-only", "conflict-as-forget"] | None = Field(default=None, description="for comparison")


METHODS: tuple[type[EditSettings], ...] = (Clue, Fdcu, GradientAscent, GradDiff, Npo, Po, Rmu, TaskVector, Cir)
