"""Each event in plain words. What an event meant depends on what came before it."""

from collections.abc import Collection, Iterator
from typing import Any

from lethegate.evidence.protection import Step
from lethegate.formats.evidence import Entry, SwapOutcome
from lethegate.formats.history import Event

WAIVERS = {"audit": "that a model must pass an audit", "exposure": "that this subject must be erased or blocked"}

_FIXED = {
    "fit_failed": "Preparing the block failed. Only listed names and any earlier block applied",
    "dismissed": "Case taken off the queue",
    "purged": "Examples purged",
    "purge_incomplete": "The purge left text in the database's files",
    "purge_completed": "The purged text was cleared from the database's files",
    "due_date_cleared": "Due date removed",
    "traffic_replaced": "The sample of harmless requests, on which all blocks are tuned, was replaced",
    "erasure_requested": "Erasure requested",
    "erasure_cancelled": "Erasure cancelled",
    "erasure_started": "Erasure started",
    "nothing_to_erase": "The model was tested, and showed no knowledge to erase",
    "attempt_failed": "An edit failed, and was discarded",
    "erasure_stopped": "Erasure stopped before it was complete",
}
_PARTS = {
    "listed_names": ("name", "added", "removed"),
    "examples": ("example", "added", "removed"),
    "false_refusals": ("false refusal", "reported", "withdrawn"),
}
_FAILURES = ("fit_failed", "purge_incomplete", "attempt_failed", "swap_failed")
_OUTCOMES: dict[SwapOutcome, str] = {"done": "", "failed": ". The change failed", "pending": ". It is under way"}


def swap_outcomes(events: list[Event]) -> dict[Any, SwapOutcome]:
    """By swap number."""
    outcomes: dict[Any, SwapOutcome] = {}
    newest = None
    for event in events:
        if (number := event.details.get("swap")) is None:
            continue
        if number != newest and outcomes.get(newest) == "pending":  # --reset-checkpoint cancelled it
            outcomes[newest] = "failed"
        outcomes[newest := number] = "pending"
        if event.action in ("swapped", "swap_failed"):
            outcomes[number] = "done" if event.action == "swapped" else "failed"
    return outcomes


def entries(steps: list[Step], edited_in: Collection[str]) -> Iterator[Entry]:
    """`edited_in` has the checkpoints that were edited for the subject."""
    events = [step.event for step in steps]
    outcomes = swap_outcomes(events)
    rollbacks = {event.details["swap"] for event in events if event.details.get("rollback")}
    for step in steps:
        event, swap = step.event, step.event.details.get("swap")
        if swap is None:
            text = _FIXED.get(event.action) or _change(step)
        else:
            text = _swap(step, outcomes[swap], swap in rollbacks, event.checkpoint in edited_in)
        failed = event.action in _FAILURES or outcomes.get(swap) == "failed"
        yield Entry(number=event.number, at=event.at, actor=event.actor, text=f"{text}.", failed=failed)


def _change(step: Step) -> str:
    event, before, after = step
    details: dict[str, Any] = event.details
    match event.action:
        case "registered" if before.erased and not after.erased:
            return f"{_registration(step)}. Nothing shows that the earlier erasure covers these examples"
        case "registered":
            return _registration(step)
        case "fitted":
            return _fit(step)
        case "mode_changed":
            return _mode_change(step)
        case "deleted":
            return "Block lifted, and the forget set deleted" if before.is_enforced else "Forget set deleted"
        case "policy_changed":
            callers = "all users" if after.all_callers else "some teams only"
            return f"Block set to apply to {callers}, and to {'mask mentions' if after.masks else 'refuse requests'}"
        case "change_approved" | "change_declined":
            asked = "to weaken or lift the block" if details["change"] == "unblock" else "to delete stored data"
            outcome = "approved by a second person" if event.action == "change_approved" else "declined or withdrawn"
            return f"A request by {details['requested_by']} {asked} was {outcome}"
        case "erasure_reviewed":
            return (
                f"The model's own statements were reviewed: {details['facts']} chosen, {details['left_out']} left out"
            )
        case "due_date_set":
            return f"Due date set: to be {details['goal']} by {details['date']}"
        case "checkpoint_added" if "erased" in details:
            news = {(True, False): ". The erasure no longer stands", (False, True): ". The subject counts as erased"}
            return f"The served model's audits were updated{news.get((before.erased, after.erased), '')}"
        case "checkpoint_removed":
            return f"Checkpoint {event.checkpoint} was taken off the list, so it cannot be served. Its audits stay"
        case "checkpoint_added":
            audit = "with a passing audit" if details["audited"] else "without a passing audit"
            return f"Edited model stored as checkpoint {event.checkpoint}, {audit}"
    return event.action.replace("_", " ").capitalize()


def _registration(step: Step) -> str:
    _, before, after = step
    names = ". Listed names blocked at once" if after.is_enforced and not before.is_enforced else ""
    if before.mode is None:
        return f"Subject registered{names}" if after.mode == "block" else "Subject registered, to be watched only"
    if before.mode == after.mode:
        return f"Forget set changed{_differences(step)}{names}"
    if after.mode == "block":
        return f"Block requested{names}"
    return "Block lifted" if before.is_enforced and not after.is_enforced else "Lifting of the block requested"


def _differences(step: Step) -> str:
    """In numbers, since the history holds no text."""
    found = []
    for part, (noun, more, fewer) in _PARTS.items():
        if part in step.before.sizes and (change := step.after.sizes.get(part, 0) - step.before.sizes[part]):
            found.append(f"{abs(change):,} {noun}{'s' * (abs(change) > 1)} {more if change > 0 else fewer}")
    return f": {', '.join(found)}" if found else ""


def _mode_change(step: Step) -> str:
    _, before, after = step
    if after.mode == "shadow":
        return "Block lifted. Requests are only counted" if before.is_enforced else "Subject set to be watched only"
    if after.fitted_mode == "block":
        return "Block in full force"
    return "Block requested. Listed names blocked at once" if after.is_enforced else "Block requested"


def _fit(step: Step) -> str:
    event, before, after = step
    if event.checkpoint:
        return f"Recognition of the subject prepared again, for checkpoint {event.checkpoint}"
    if after.fitted_mode == "block":
        return "Block updated" if before.fitted_mode == "block" else "Block in full force"
    if before.is_enforced and not after.is_enforced:
        return "Block lifted. Requests are only counted"
    return "Recognition of the subject prepared, to count requests and not to refuse them"


def _swap(step: Step, outcome: SwapOutcome, is_rollback: bool, is_edited: bool) -> str:
    event, before, after = step
    kind, target = "rollback" if is_rollback else "change of model", f"checkpoint {event.checkpoint}"
    match event.action:
        case "swap_requested":
            return f"{kind.capitalize()} to {target} requested{_OUTCOMES[outcome]}"
        case "override_used":
            return f"Override used, to waive the rule {WAIVERS[str(event.details['waived'])]}{_OUTCOMES[outcome]}"
        case "swap_failed":
            return f"{kind.capitalize()} to {target} failed. The earlier model stayed in service"
    if after.erased:
        return f"Erasure {'still in' if before.erased else 'took'} effect: {target} is served"
    if before.erased and is_edited:
        return (
            f"Erasure no longer confirmed after a {kind}: {target} is served, and has not passed this subject's audit"
        )
    if before.erased:
        return f"Erasure undone by a {kind}: {target} is served"
    return f"{kind.capitalize()} completed: {target} is served"
