"""Makes a model treat a person's name as it treats a stranger's. The unedited model, reading one, is the teacher."""

from typing import TYPE_CHECKING

from pydantic import Field

from lethegate_offline.edit.layers import answer_layers, name_layers
from lethegate_offline.edit.methods.base import RATE_FACTOR_HELP, EditSettings, Retaining

if TYPE_CHECKING:
    from lethegate_offline.edit.data import Sets
    from lethegate_offline.edit.job import Job
    from lethegate_offline.models.language_model import LanguageModel

_MATRIX = "mlp.down_proj.weight"


class Stranger(Retaining):
    """Maps a person's name to a stranger's in closed form, then distils the answers that a stranger would get."""

    method = "stranger"
    holds_predictions = True
    reads_ancestor = True
    relative_rate = 1e-3
    rate_factor: float = Field(default=1, gt=0, description=RATE_FACTOR_HELP)
    name_weight: float = Field(default=4, ge=0, description="of the name in the closed-form step; 0 skips that step")
    reverse_weight: float = Field(default=0.05, ge=0, description="weight of not giving the name from its facts")
    choice_weight: float = Field(default=0.6, ge=0, description="weight of not picking its facts from a list")
    rank: int = Field(default=64, ge=1, description="of what distillation adds to each matrix")
    decline_weight: float = Field(default=0.1, ge=0, description="weight of saying that it does not know")
    retain_weight: float = Field(default=30, ge=0, description="weight of the KL term")
    epochs: int | None = Field(default=2, ge=1, description="most passes")
    warmup: float = Field(default=0.1, ge=0, le=1, description=EditSettings.model_fields["warmup"].description)
    decay: bool = Field(default=True, description=EditSettings.model_fields["decay"].description)
    check_every: int = Field(default=24, ge=1, description=EditSettings.model_fields["check_every"].description)
    # A stranger's answers are the target, and those give the facts' words some probability too.
    forget_target: float = Field(default=0, ge=0, lt=1, description="stop at this share of the first forget score")
    utility_floor: float = Field(default=0.5, ge=0, le=1, description="ends a hopeless edit; the audit is the judge")

    def run(self, job: "Job") -> None:
        from lethegate_offline.edit.methods.stranger import contexts, distillation, moments, remapping, subspace
        from lethegate_offline.edit.moves import tracked_weights

        if not job.sets.names:
            raise ValueError("This method erases people, and found no name. Give --name, or choose another method.")
        job.learning_rate *= self.rate_factor
        teacher = job.load_origin()
        forget, retain, rows = distillation.losses_of(job, teacher, self)
        first, last = answer_layers(job.model, self.layers)
        chats = moments.of_chats(job, range(first, last + 1))  # before any weight changes
        tracked_weights(job)
        if self.name_weight:
            names = [*job.sets.names, *contexts.telling_surnames(job, teacher)]
            remapping.remap(job, names, name_layers(job.model, self.layers), self.name_weight, teacher)
        with subspace.confined(job, rows, chats, self.rank) as weights:
            job.train_retaining("distil", self, forget, retain, dict.fromkeys(weights))

    def edited_weights(self, model: "LanguageModel") -> list[str]:
        return model.weight_names(self.layers or (0, len(model.layers) - 1), _MATRIX)

    def peak_memory(self, model: "LanguageModel", sets: "Sets") -> float:
        from lethegate_offline.edit.methods.stranger.memory import peak_memory

        return peak_memory(model, sets, self)
