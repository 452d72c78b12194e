"""`audit.json`: what an audit measured, and on which bytes."""

from pydantic import BaseModel, ConfigDict


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Estimate(_Part):
    """A value over `n` items, with its 95% confidence interval where it has one."""

    value: float
    low: float | None = None
    high: float | None = None
    n: int
