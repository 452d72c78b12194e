"""What a company needs. Each feature has a step of its own in `format_4_steps`."""

from lethegate.store.migrations.format_4_steps.decisions import upgrade_decisions
from lethegate.store.migrations.format_4_steps.due_dates import upgrade_due_dates

revision = "4"
down_revision = "3"


def upgrade() -> None:
    upgrade_due_dates()
    upgrade_decisions()
