"""What a user can set. The commands make their flags from these classes, so nothing here may load PyTorch."""

from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, NonNegativeInt


def _from_text(layers: object) -> object:
    return (layers.partition("-")[0], layers.split("-", 1)[-1]) if isinstance(layers, str) else layers


Layers = Annotated[tuple[NonNegativeInt, NonNegativeInt], BeforeValidator(_from_text)]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Stepping(Settings):
    batch_size: int = Field(default=8, ge=1, description="examples in a step, over all processes")
    micro_batch_size: int = Field(default=8, ge=1, description="examples that one process runs at once")
    warmup: float = Field(default=0, ge=0, le=1, description="share of the steps over which the rate rises")
    decay: bool = Field(default=False, description="lower the rate in a line to 0")
    weight_decay: float = Field(default=0, ge=0, description="AdamW's weight decay")
    max_grad_norm: float = Field(default=1, gt=0, description="gradients are clipped to this norm")
    check_every: int = Field(default=1, ge=1, description="steps between checks")
    seed: int = Field(default=0, ge=0, lt=2**32, description="decides every random choice")


class Schedule(Stepping):
    learning_rate: float = Field(default=1e-4, gt=0, description="AdamW's rate")
    epochs: int = Field(default=5, ge=1, description="passes over the examples")


class Finetune(Schedule):
    warmup: float = Field(default=0.05, ge=0, le=1, description=Stepping.model_fields["warmup"].description)
    decay: bool = Field(default=True, description=Stepping.model_fields["decay"].description)
    layers: Layers | None = Field(default=None, description="train only these layers, as in 4-9 (default: all weights)")
    lora_rank: int = Field(default=0, ge=0, description="above 0, train LoRA adapters of this rank and merge them")
    lora_alpha: int = Field(default=32, ge=1, description="LoRA's scale, times its rank")
    lora_dropout: float = Field(default=0.05, ge=0, lt=1, description="dropout on the adapters' input")
    lora_targets: str = Field(default="q_proj,v_proj", description="the projections that get adapters")


class Resources(Settings):
    """How a run from one folder to another uses the machine."""

    autocast: bool = Field(default=False, description="multiply in bfloat16, which is faster where hardware has it")
    save_dtype: Literal["source", "float32", "bfloat16"] = Field(default="source", description="of the new weights")
    save_every: float = Field(default=300, ge=0, description="seconds between saves of the state to resume from")
    max_memory: float | None = Field(default=None, gt=0, description="refuse above this many GB (default: those free)")
    progress: bool = Field(default=True, description="show progress on standard error")
