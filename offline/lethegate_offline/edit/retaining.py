"""A stage with a retain term, which can win back the utility that it loses."""

from lethegate_offline.edit.job import Job
from lethegate_offline.edit.losses import plus
from lethegate_offline.edit.settings import Retaining
from lethegate_offline.training.loop import Loss, Repair
from lethegate_offline.training.optimiser import Masks


def train_retaining(job: Job, name: str, settings: Retaining, forget: Loss, retain: Loss, masks: Masks) -> None:
    repair = Repair(retain, settings.repair_steps) if settings.retain_weight else None
    job.train(name, plus(forget, settings.retain_weight, retain), masks, repair=repair)
