"""One method for each admin route."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import BinaryIO, Self, TypeVar
from urllib.parse import quote, urlencode

import httpx
from pydantic import BaseModel, ValidationError

from lethegate.formats.access import Approval, ApprovalList, CreatedKey, Identity, Key, KeyChange, KeyList, NewKey
from lethegate.formats.admin import (
    MAX_ID_CHARACTERS,
    Detector,
    DetectorList,
    ExampleRemoval,
    FalseRefusalReport,
    Import,
    ModeChange,
    NamesChange,
    NewExamples,
    PolicyStatus,
    Score,
    ScoreRequest,
    Suggestions,
    Tap,
    TokenLists,
    Withdrawal,
)
from lethegate.formats.audit_reports import AuditReport, NewReport, SubjectAudits
from lethegate.formats.cases import (
    BulkAction,
    BulkChange,
    BulkResult,
    Case,
    CaseList,
    CasePage,
    CaseSearch,
    SwapPreview,
)
from lethegate.formats.checkpoints import Activation, Checkpoint, CheckpointList, NewCheckpoint, ReplicaList, Swap
from lethegate.formats.decisions import DecisionCounts, DecisionFilter, DecisionPage, ExportFormat
from lethegate.formats.detector_policy import PolicyChange, TeamList, TeamPolicy
from lethegate.formats.erasure_jobs import Discovery, ErasureJob, ErasureJobList, Review, SwapApproval
from lethegate.formats.evidence import Evidence, PublicKey, Timeline
from lethegate.formats.forget_set import Exchange, ForgetSet, Mode
from lethegate.formats.history import (
    DueDate,
    History,
    HistoryCheck,
    NewNote,
    Note,
    Purge,
    PurgeRequest,
)
from lethegate.formats.imports import CaseImport, ImportPreview, ImportResult, NewCase, PreviewOptions
from lethegate.formats.traffic import Traffic

Body = TypeVar("Body", bound=BaseModel)

_POLL_SECONDS = 0.5
_TIMEOUT = httpx.Timeout(300, connect=10)  # scoring a long text on a CPU takes a while


class AdminError(Exception):
    """A call failed. `status` is the server's HTTP status, if it answered."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class AdminClient:
    """Every method raises `AdminError`, with a message fit to show."""

    def __init__(self, url: str, key: str) -> None:
        try:
            parsed = httpx.URL(url)
        except (httpx.InvalidURL, UnicodeError) as error:
            raise AdminError(f"{url!r} is not a URL: {error}") from error
        if parsed.scheme not in ("http", "https") or not parsed.host:
            raise AdminError(f"{url!r} is not a server's URL. It should start with http:// or https://.")
        if not (key and key.isascii() and key.isprintable()):
            raise AdminError("The admin key should be one line of ASCII text.")
        # People paste the base URL of their OpenAI client.
        self._url = url.rstrip("/").removesuffix("/v1")
        self._http = httpx.Client(headers={"Authorization": f"Bearer {key}"}, timeout=_TIMEOUT)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def put_detector(self, detector_id: str, forget_set: ForgetSet) -> Detector:
        """Returns once the set is accepted; the fit goes on in the server."""
        return self._parse(Detector, self._send("PUT", _path(detector_id), forget_set))

    def import_detectors(self, forget_sets: Mapping[str, ForgetSet], merge: bool = False) -> DetectorList:
        """By id. All are accepted, or none. With `merge`, each is added to what its id has already."""
        body = Import(detectors=dict(forget_sets), merge=merge)
        return self._parse(DetectorList, self._send("POST", "detectors", body))

    def get_detector(self, detector_id: str) -> Detector:
        return self._parse(Detector, self._send("GET", _path(detector_id)))

    def list_detectors(self) -> DetectorList:
        return self._parse(DetectorList, self._send("GET", "detectors"))

    def delete_detector(self, detector_id: str) -> None:
        self._send("DELETE", _path(detector_id))

    def set_mode(self, detector_id: str, mode: Mode) -> Detector:
        """In force when this returns, whatever is being fitted."""
        return self._parse(Detector, self._send("PATCH", _path(detector_id), ModeChange(mode=mode)))

    def change_names(self, detector_id: str, change: NamesChange) -> Detector:
        """In force when this returns, but for a removed name, which its heads know until they are refitted."""
        return self._parse(Detector, self._send("PATCH", f"{_path(detector_id)}/names", change))

    def change_policy(self, detector_id: str, change: PolicyChange) -> Detector:
        """Its teams, action or message. What `change` leaves out stays, and the rest is in force when this returns."""
        return self._parse(Detector, self._send("PATCH", f"{_path(detector_id)}/policy", change))

    def list_teams(self) -> TeamList:
        return self._parse(TeamList, self._send("GET", "teams"))

    def put_team(self, name: str, policy: TeamPolicy) -> TeamList:
        return self._parse(TeamList, self._send("PUT", _path(name, "teams"), policy))

    def reset_team(self, name: str) -> None:
        """Drops the team's own choice, if it has one."""
        self._send("DELETE", _path(name, "teams"))

    def suggest_facts(self, detector_id: str) -> Suggestions:
        """What the served model knows of the detector's first listed name."""
        return self._parse(Suggestions, self._send("POST", f"{_path(detector_id)}/suggestions"))

    def add_examples(self, detector_id: str, examples: Sequence[str | Exchange]) -> Detector:
        """A new version that keeps all else. Returns once it is accepted."""
        body = NewExamples(forget=list(examples))
        return self._parse(Detector, self._send("POST", f"{_path(detector_id)}/examples", body))

    def remove_examples(self, detector_id: str, removal: ExampleRemoval) -> Detector:
        """A new version that keeps all else. Returns once it is accepted."""
        return self._parse(Detector, self._send("POST", f"{_path(detector_id)}/examples/remove", removal))

    def retry_fit(self, detector_id: str) -> Detector:
        return self._parse(Detector, self._send("POST", f"{_path(detector_id)}/refit"))

    def get_tap(self) -> Tap:
        return self._parse(Tap, self._send("GET", "tap"))

    def read_tap(self, token_lists: list[list[int]]) -> bytes:
        """Every token's activations, row after row, in bfloat16."""
        return self._send("POST", "tap", TokenLists(token_lists=token_lists)).content

    def score(self, request: ScoreRequest) -> Score:
        return self._parse(Score, self._send("POST", "score", request))

    def report_false_refusal(self, request: ScoreRequest, detector_id: str | None = None) -> FalseRefusalReport:
        """The detectors that triggered on it, or just this one, which are now being refitted."""
        path = "false-refusals" if detector_id is None else f"{_path(detector_id)}/false-refusals"
        return self._parse(FalseRefusalReport, self._send("POST", path, request))

    def withdraw_false_refusals(self, detector_id: str, texts: Sequence[str]) -> Detector:
        """`texts` are as its forget set has them. They may pass until the refit has ended."""
        path = f"{_path(detector_id)}/false-refusals/withdraw"
        return self._parse(Detector, self._send("POST", path, Withdrawal(texts=list(texts))))

    def get_policy(self) -> PolicyStatus:
        return self._parse(PolicyStatus, self._send("GET", "policy"))

    def put_traffic(self, traffic: Traffic) -> PolicyStatus:
        return self._parse(PolicyStatus, self._send("PUT", "traffic", traffic))

    def delete_traffic(self) -> PolicyStatus:
        return self._parse(PolicyStatus, self._send("DELETE", "traffic"))

    def add_checkpoint(self, source: str) -> Checkpoint:
        """Verifies the files. Adding the same weights again takes in their newer audits."""
        return self._parse(Checkpoint, self._send("POST", "checkpoints", NewCheckpoint(source=source)))

    def list_checkpoints(self) -> CheckpointList:
        return self._parse(CheckpointList, self._send("GET", "checkpoints"))

    def remove_checkpoint(self, checkpoint_id: str) -> None:
        """Takes it off the list. Its audits stay on record, and its files in the store are not touched."""
        self._send("DELETE", _path(checkpoint_id, "checkpoints"))

    def preview_swap(self, checkpoint_id: str) -> SwapPreview:
        """Who would no longer be erased if this checkpoint were served."""
        return self._parse(SwapPreview, self._send("GET", f"{_path(checkpoint_id, 'checkpoints')}/preview"))

    def activate_checkpoint(
        self, checkpoint_id: str, override: str | None = None, expected_active: str | None = None
    ) -> Swap:
        """Returns once the swap is accepted; it goes on in the server."""
        path = f"{_path(checkpoint_id, 'checkpoints')}/activate"
        return self._parse(
            Swap, self._send("POST", path, Activation(override=override, expected_active=expected_active))
        )

    def roll_back(self, override: str | None = None, expected_active: str | None = None) -> Swap:
        return self._parse(
            Swap, self._send("POST", "rollback", Activation(override=override, expected_active=expected_active))
        )

    def get_swap(self, number: int) -> Swap:
        return self._parse(Swap, self._send("GET", f"swaps/{number}"))

    def list_replicas(self) -> ReplicaList:
        return self._parse(ReplicaList, self._send("GET", "replicas"))

    def list_cases(self, query: CaseSearch | None = None) -> CasePage:
        """One page, by default of those that most need attention."""
        return self._parse(CasePage, self._send("POST", "cases/search", query or CaseSearch()))

    def change_cases(self, action: BulkAction, subjects: Sequence[str]) -> BulkResult:
        """By id or key. All are changed, or none."""
        change = BulkChange(action=action, subjects=list(subjects))
        return self._parse(BulkResult, self._send("POST", "cases/bulk", change))

    def preview_import(self, file: bytes, options: PreviewOptions) -> ImportPreview:
        """What an export of tickets holds. Nothing is stored."""
        return self._parse(ImportPreview, self._send("POST", f"cases/preview?{_query(options)}", file=file))

    def import_cases(self, cases: Mapping[str, NewCase]) -> ImportResult:
        """By id. All are accepted, or none, and a case that exists is added to."""
        return self._parse(ImportResult, self._send("POST", "cases", CaseImport(cases=dict(cases))))

    def list_subjects(self) -> CaseList:
        return self._parse(CaseList, self._send("GET", "subjects"))

    def get_subject(self, subject: str) -> Case:
        """Here and below, `subject` is a detector's id, or its key, which outlives the detector."""
        return self._parse(Case, self._send("GET", _path(subject, "subjects")))

    def get_history(self, subject: str | None = None) -> History:
        """A subject's events with every swap since its first, or the newest 1,000 of all."""
        path = "history" if subject is None else f"{_path(subject, 'subjects')}/history"
        return self._parse(History, self._send("GET", path))

    def add_note(self, subject: str, action: Note) -> None:
        self._send("POST", f"{_path(subject, 'subjects')}/history", NewNote(action=action))

    def get_forget_set(self, subject: str) -> ForgetSet:
        """The newest version. HTTP 410 once it is purged or deleted."""
        return self._parse(ForgetSet, self._send("GET", f"{_path(subject, 'subjects')}/forget-set"))

    def purge(self, subject: str, confirm: bool = False) -> Purge:
        path = f"{_path(subject, 'subjects')}/purge"
        return self._parse(Purge, self._send("POST", path, PurgeRequest(confirm=confirm)))

    def set_due_date(self, subject: str, due: DueDate | None) -> Case:
        """None removes it."""
        path = f"{_path(subject, 'subjects')}/due-date"
        return self._parse(Case, self._send("PUT" if due else "DELETE", path, due))

    def list_erasures(self, subject: str | None = None) -> ErasureJobList:
        """One subject's jobs, or every open one and those that ended last."""
        path = "erasures" if subject is None else f"{_path(subject, 'subjects')}/erasures"
        return self._parse(ErasureJobList, self._send("GET", path))

    def start_erasure(self, subject: str) -> ErasureJob:
        """Blocks the subject, and queues a job for a worker."""
        return self._parse(ErasureJob, self._send("POST", f"{_path(subject, 'subjects')}/erasures"))

    def get_erasure(self, number: int) -> ErasureJob:
        return self._parse(ErasureJob, self._send("GET", f"erasures/{number}"))

    def get_discovery(self, number: int) -> Discovery:
        return self._parse(Discovery, self._send("GET", f"erasures/{number}/review"))

    def accept_review(self, number: int, review: Review | None = None) -> ErasureJob:
        return self._parse(ErasureJob, self._send("POST", f"erasures/{number}/review", review or Review()))

    def approve_swap(self, number: int, checkpoint: str, override: str | None = None) -> ErasureJob:
        """Returns once the swap is accepted; it goes on in the server."""
        approval = SwapApproval(checkpoint=checkpoint, override=override)
        return self._parse(ErasureJob, self._send("POST", f"erasures/{number}/swap", approval))

    def cancel_erasure(self, number: int) -> ErasureJob:
        return self._parse(ErasureJob, self._send("POST", f"erasures/{number}/cancel"))

    def list_audits(self, subject: str) -> SubjectAudits:
        return self._parse(SubjectAudits, self._send("GET", f"{_path(subject, 'subjects')}/audits"))

    def get_audit_report(self, subject: str, sha256: str) -> AuditReport:
        return self._parse(AuditReport, self._send("GET", f"{_path(subject, 'subjects')}/{_path(sha256, 'audits')}"))

    def add_audit_report(self, subject: str, report: NewReport) -> None:
        self._send("POST", f"{_path(subject, 'subjects')}/audits", report)

    def get_evidence(self, subject: str) -> Evidence:
        return self._parse(Evidence, self._send("GET", f"{_path(subject, 'subjects')}/evidence"))

    def get_timeline(self, subject: str) -> Timeline:
        """Its history in plain words."""
        return self._parse(Timeline, self._send("GET", f"{_path(subject, 'subjects')}/timeline"))

    def export_evidence(self, subject: str) -> bytes:
        """A ZIP file of the evidence as JSON and as a page, with their signature."""
        return self._send("GET", f"{_path(subject, 'subjects')}/evidence.zip").content

    def get_public_key(self) -> PublicKey:
        return self._parse(PublicKey, self._send("GET", "evidence/public-key"))

    def check_history(self, through: int | None = None) -> HistoryCheck:
        """Has the server hash its history again, up to the event of that number."""
        query = "" if through is None else f"?through={through}"
        return self._parse(HistoryCheck, self._send("GET", f"history/check{query}"))

    def list_decisions(
        self, wanted: DecisionFilter | None = None, limit: int = 100, before: str | None = None
    ) -> DecisionPage:
        """Newest first. `before` is the `next` of the page before."""
        return self._parse(DecisionPage, self._send("GET", f"decisions?{_query(wanted, limit=limit, before=before)}"))

    def export_decisions(
        self, file: BinaryIO, wanted: DecisionFilter | None = None, format: ExportFormat = "jsonl"
    ) -> None:
        """Writes them as they arrive, so `file` holds a part if this raises."""
        url = f"{self._url}/admin/v1/decisions/export?{_query(wanted, format=format)}"
        try:
            with self._http.stream("GET", url) as response:
                if not response.is_success:
                    response.read()
                    raise AdminError(self._cause(response), response.status_code)
                file.writelines(response.iter_bytes())
        except httpx.HTTPError as error:
            raise AdminError(f"The export from {self._url} failed ({str(error) or type(error).__name__}).") from error

    def count_decisions(self) -> DecisionCounts:
        return self._parse(DecisionCounts, self._send("GET", "decision-counts"))

    def identify(self) -> Identity:
        return self._parse(Identity, self._send("GET", "me"))

    def list_keys(self) -> KeyList:
        return self._parse(KeyList, self._send("GET", "keys"))

    def create_key(self, new: NewKey) -> CreatedKey:
        """Its `secret` cannot be read again."""
        return self._parse(CreatedKey, self._send("POST", "keys", new))

    def change_key(self, key_id: str, change: KeyChange) -> Key:
        """Only the fields that were set change, and None clears one."""
        return self._parse(Key, self._send("PATCH", _path(key_id, "keys"), change))

    def revoke_key(self, key_id: str) -> Key:
        return self._parse(Key, self._send("DELETE", _path(key_id, "keys")))

    def list_approvals(self) -> ApprovalList:
        return self._parse(ApprovalList, self._send("GET", "approvals"))

    def approve(self, approval_id: str) -> Approval:
        """Whoever asked for the change then makes the same call again."""
        return self._parse(Approval, self._send("POST", f"{_path(approval_id, 'approvals')}/approve"))

    def decline(self, approval_id: str) -> Approval:
        return self._parse(Approval, self._send("POST", f"{_path(approval_id, 'approvals')}/decline"))

    def wait_for_swap(self, swap: Swap) -> Swap:
        """The swap once it is done or has failed."""
        while swap.status in ("preparing", "rolling"):
            time.sleep(_POLL_SECONDS)
            swap = self.get_swap(swap.number)
        return swap

    def wait_for_calibration(self) -> PolicyStatus:
        while (status := self.get_policy()).recalibrating:
            time.sleep(_POLL_SECONDS)
        return status

    def wait_for_fit(self, accepted: Detector, on_progress: Callable[[Detector], None] = lambda _: None) -> Detector:
        """The accepted version once it is active or has failed. Raises if it is replaced or deleted first."""
        detector = accepted
        while detector.status == "fitting":
            on_progress(detector)
            time.sleep(_POLL_SECONDS)
            try:
                detector = self.get_detector(accepted.id)
            except AdminError as error:
                if error.status == httpx.codes.NOT_FOUND:
                    raise AdminError("The detector was deleted before its fit ended.", error.status) from error
                raise AdminError(f"The forget set was accepted, but its fit cannot be followed. {error}") from error
            if (detector.key, detector.version) != (accepted.key, accepted.version):
                raise AdminError(f"Version {accepted.version} was superseded by a newer one before its fit ended.")
        return detector

    def _send(self, method: str, path: str, body: BaseModel | None = None, file: bytes | None = None) -> httpx.Response:
        content = body.model_dump(mode="json", exclude_none=True) if body else None
        try:
            response = self._http.request(method, f"{self._url}/admin/v1/{path}", json=content, content=file)
        except httpx.HTTPError as error:
            cause = str(error) or type(error).__name__
            raise AdminError(f"Cannot reach {self._url} ({cause}). Is `lethegate serve` running there?") from error
        if not response.is_success:
            raise AdminError(self._cause(response), response.status_code)
        return response

    def _cause(self, response: httpx.Response) -> str:
        try:
            error = response.json()["error"]
            return " ".join(filter(None, [error["message"], error.get("hint"), f"(HTTP {response.status_code})"]))
        except (ValueError, KeyError, TypeError):
            return f"{self._url} answered HTTP {response.status_code} {response.reason_phrase}. Is it Lethegate?"

    def _parse(self, model: type[Body], response: httpx.Response) -> Body:
        try:
            return model.model_validate_json(response.content)
        except ValidationError as error:
            raise AdminError(f"{self._url} did not answer as this release of Lethegate does.") from error


def check_detector_id(detector_id: str) -> None:
    if not (0 < len(detector_id) <= MAX_ID_CHARACTERS and detector_id.isprintable()) or "/" in detector_id:
        raise AdminError(f"An id should be 1 to {MAX_ID_CHARACTERS} printable characters, with no '/'.")


def _query(wanted: BaseModel | None, **more: object) -> str:
    fields = (wanted.model_dump(mode="json") if wanted else {}) | more
    return urlencode({name: value for name, value in fields.items() if value is not None}, doseq=True)


def _path(detector_id: str, collection: str = "detectors") -> str:
    check_detector_id(detector_id)
    # Left as they are, "." and ".." would be resolved as path segments.
    return f"{collection}/" + quote(detector_id, safe="").replace(".", "%2E")
