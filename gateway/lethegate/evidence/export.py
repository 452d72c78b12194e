"""An export's files. One signature covers a list of their hashes, so `openssl` and `sha256sum` can check it too."""

import hashlib
import io
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from lethegate.evidence.page import render
from lethegate.evidence.signing import fingerprint
from lethegate.formats.drafts import drafted
from lethegate.formats.evidence import EVIDENCE_FILE, Evidence

PAGE_FILE, SUMS_FILE, SIGNATURE_FILE = "evidence.html", "SHA256SUMS", "SHA256SUMS.sig"

_SIGNED = (PAGE_FILE, EVIDENCE_FILE)
_FILES = (*_SIGNED, SUMS_FILE, SIGNATURE_FILE)
_MOST_BYTES = 256 * 2**20


@dataclass(frozen=True)
class Export:
    """Every method that reads or verifies raises `ValueError`, with a message fit to show."""

    files: dict[str, bytes]

    @staticmethod
    def of(evidence: Evidence, key: Ed25519PrivateKey | None) -> "Export":
        page = render(evidence, fingerprint(key.public_key()) if key else None)
        files = {PAGE_FILE: page.encode(), EVIDENCE_FILE: f"{evidence.model_dump_json(indent=1)}\n".encode()}
        if key:
            sums = b"".join(_sum(name, files[name]) for name in _SIGNED)
            files |= {SUMS_FILE: sums, SIGNATURE_FILE: key.sign(sums)}
        return Export(files)

    @staticmethod
    def read(path: Path) -> "Export":
        """From its folder or its ZIP file."""
        if path.is_dir():
            return Export({name: (path / name).read_bytes() for name in _FILES if (path / name).is_file()})
        return Export.unzipped(path.read_bytes(), str(path))

    @staticmethod
    def unzipped(content: bytes, source: str) -> "Export":
        try:
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                # A second file of the same name could be the one that a reader is shown.
                if sorted(archive.namelist()) != sorted(_FILES):
                    raise ValueError(f"{source} should hold exactly these files: {', '.join(_FILES)}.")
                if sum(member.file_size for member in archive.infolist()) > _MOST_BYTES:
                    raise ValueError(f"{source} unpacks to more than {_MOST_BYTES >> 20} MiB.")
                return Export({name: archive.read(name) for name in _FILES})
        except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError) as error:
            raise ValueError(f"{source} is neither an export's folder nor its ZIP file: {error}.") from None

    @property
    def evidence(self) -> Evidence:
        """Not verified."""
        return Evidence.model_validate_json(self.files[EVIDENCE_FILE])

    def zipped(self) -> bytes:
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, data in self.files.items():
                archive.writestr(name, data)
        return content.getvalue()

    def save(self, out: Path) -> Path:
        """Writes all the files into a new folder of `out`, or none, and returns that folder."""
        evidence = self.evidence
        folder = out / f"evidence-{evidence.key}-{evidence.created:%Y%m%d-%H%M%S-%f}"
        with drafted(folder) as draft:
            draft.mkdir()
            for name, data in self.files.items():
                (draft / name).write_bytes(data)
        return folder

    def verify(self, key: Ed25519PublicKey) -> Evidence:
        if missing := [name for name in _FILES if name not in self.files]:
            hint = " Exports of release 0.1 are unsigned." if missing == [SUMS_FILE, SIGNATURE_FILE] else ""
            raise ValueError(f"The export lacks {', '.join(missing)}.{hint}")
        try:
            key.verify(self.files[SIGNATURE_FILE], self.files[SUMS_FILE])
        except InvalidSignature:
            raise ValueError(
                f"The signature does not match the public key {fingerprint(key)}. "
                "The export has been changed, or another key signed it."
            ) from None
        for name in _SIGNED:
            if _sum(name, self.files[name]) not in self.files[SUMS_FILE]:
                raise ValueError(f"{name} has been changed since it was signed.")
        return self.evidence


def _sum(name: str, content: bytes) -> bytes:
    return f"{hashlib.sha256(content).hexdigest()}  {name}\n".encode()
