"""What a privacy team's desk needs. Each feature has a step of its own in `format_5_steps`."""

from lethegate.store.migrations.format_5_steps.erasure_jobs import upgrade_erasure_jobs
from lethegate.store.migrations.format_5_steps.removed_checkpoints import upgrade_removed_checkpoints
from lethegate.store.migrations.format_5_steps.superseded_names import upgrade_superseded_names

revision = "5"
down_revision = "4"


def upgrade() -> None:
    upgrade_erasure_jobs()
    upgrade_superseded_names()
    upgrade_removed_checkpoints()
