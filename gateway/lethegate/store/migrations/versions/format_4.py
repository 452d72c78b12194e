"""What a company needs. Each feature has a step of its own in `format_4_steps`."""

from lethegate.store.migrations.format_4_steps.access import upgrade_access
from lethegate.store.migrations.format_4_steps.decisions import upgrade_decisions
from lethegate.store.migrations.format_4_steps.due_dates import upgrade_due_dates
from lethegate.store.migrations.format_4_steps.policies import upgrade_policies
from lethegate.store.migrations.format_4_steps.signed_history import upgrade_signed_history
from lethegate.store.migrations.format_4_steps.statistics import upgrade_statistics

revision = "4"
down_revision = "3"


def upgrade() -> None:
    upgrade_signed_history()
    upgrade_access()
    upgrade_due_dates()
    upgrade_decisions()
    upgrade_policies()
    upgrade_statistics()
