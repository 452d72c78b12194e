"""A job's status in plain words. None holds personal text, and none says that a subject is erased now."""

from lethegate.formats.erasure_jobs import JobProgress, JobStatus, Stage

_STATUSES: dict[JobStatus, str] = {
    "queued_for_discovery": "Waiting for a worker to ask the model what it knows.",
    "awaiting_review": "Waiting for someone to review what the model knows.",
    "queued_for_edit": "Waiting for a worker to edit the model.",
    "awaiting_approval": "An edited model passed its audits. It is not served until someone approves the swap.",
    "swapping": "The edited model is being swapped in.",
    "done": "The erasure ended with a model in service that had passed this subject's audit.",
    "nothing_to_erase": "The model showed no knowledge to erase, so nothing was edited.",
    "failed": "The erasure failed.",
    "cancelled": "The erasure was cancelled.",
}
_STAGES: dict[Stage, str] = {
    "starting": "The worker is starting",
    "fit": "Waiting for the block to be fitted",
    "discovery": "Asking the model what it knows",
    "knowledge": "Checking that the model knows these facts",
    "retain": "Gathering what the model must keep",
    "edit": "Editing the model",
    "audit": "Auditing the edited model",
    "publish": "Storing the edited model",
}
_STALLED = "Its worker has stopped. The erasure goes on when a worker is running again."
_BEHIND_AN_EDIT = "Waiting for another erasure to end, since each edit builds on the last."
_BEHIND_AN_APPROVAL = "Waiting for another erasure's swap to be approved, since each edit builds on the last."


def summary(status: JobStatus, progress: JobProgress | None, is_stalled: bool, edit_ahead: JobStatus | None) -> str:
    """`edit_ahead` is the status of the one edit that is under way."""
    if is_stalled:
        return _STALLED
    if progress:
        attempt = f", attempt {progress.attempt} of up to {progress.attempts}" if progress.attempt else ""
        return f"{_STAGES[progress.stage]}{attempt}."
    if status == "queued_for_edit" and edit_ahead:
        return _BEHIND_AN_APPROVAL if edit_ahead == "awaiting_approval" else _BEHIND_AN_EDIT
    return _STATUSES[status]
