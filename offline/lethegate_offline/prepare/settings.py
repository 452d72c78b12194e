"""Each strategy's settings. The command makes its flags from these."""

from pydantic import Field

from lethegate.formats.forget_set import Name
from lethegate_offline.training.settings import Settings


class Rewriting(Settings):
    attempts: int = Field(default=3, ge=1, le=100, description="requests for each rewrite that is wanted")
    verify: bool = Field(default=True, description="also ask the endpoint whether the facts survived")
    temperature: float = Field(default=0.8, ge=0, le=2, description="of the rewrites")
    max_tokens: int = Field(default=1024, ge=1, description="of a rewrite; one that is cut off is rejected")


class Paraphrasing(Rewriting):
    copies: int = Field(default=2, ge=1, le=100, description="paraphrases of each example, besides its own text")


class Separating(Rewriting):
    owners: tuple[Name, ...] = ()
