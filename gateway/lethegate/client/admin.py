"""One method for each admin route."""

import time
from collections.abc import Callable, Mapping
from typing import Self, TypeVar
from urllib.parse import quote

import httpx
from pydantic import BaseModel, ValidationError

from lethegate.formats.admin import MAX_ID_CHARACTERS, Detector, DetectorList, Import, PolicyStatus, Score, ScoreRequest
from lethegate.formats.forget_set import ForgetSet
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

    def import_detectors(self, forget_sets: Mapping[str, ForgetSet]) -> DetectorList:
        """By id. All are accepted, or none."""
        return self._parse(DetectorList, self._send("POST", "detectors", Import(detectors=dict(forget_sets))))

    def get_detector(self, detector_id: str) -> Detector:
        return self._parse(Detector, self._send("GET", _path(detector_id)))

    def list_detectors(self) -> DetectorList:
        return self._parse(DetectorList, self._send("GET", "detectors"))

    def delete_detector(self, detector_id: str) -> None:
        self._send("DELETE", _path(detector_id))

    def score(self, request: ScoreRequest) -> Score:
        return self._parse(Score, self._send("POST", "score", request))

    def report_false_refusal(self, request: ScoreRequest) -> DetectorList:
        """The detectors that triggered on it, which are now being refitted."""
        return self._parse(DetectorList, self._send("POST", "false-refusals", request))

    def get_policy(self) -> PolicyStatus:
        return self._parse(PolicyStatus, self._send("GET", "policy"))

    def put_traffic(self, traffic: Traffic) -> PolicyStatus:
        return self._parse(PolicyStatus, self._send("PUT", "traffic", traffic))

    def delete_traffic(self) -> PolicyStatus:
        return self._parse(PolicyStatus, self._send("DELETE", "traffic"))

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

    def _send(self, method: str, path: str, body: BaseModel | None = None) -> httpx.Response:
        content = body.model_dump(mode="json", exclude_none=True) if body else None
        try:
            response = self._http.request(method, f"{self._url}/admin/v1/{path}", json=content)
        except httpx.HTTPError as error:
            cause = str(error) or type(error).__name__
            raise AdminError(f"Cannot reach {self._url} ({cause}). Is `lethegate serve` running there?") from error
        if not response.is_success:
            raise AdminError(self._cause(response), response.status_code)
        return response

    def _cause(self, response: httpx.Response) -> str:
        try:
            return f"{response.json()['error']['message']} (HTTP {response.status_code})"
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


def _path(detector_id: str) -> str:
    check_detector_id(detector_id)
    # Left as they are, "." and ".." would be resolved as path segments.
    return "detectors/" + quote(detector_id, safe="").replace(".", "%2E")
