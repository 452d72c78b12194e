"""`lethegate evidence verify` with no server, on an export of format 2 that is stored here."""

import subprocess
import zipfile
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from lethegate.cli.main import main
from lethegate.control.policy.evidence import signing_key
from lethegate.evidence import signing
from lethegate.evidence.export import Export
from tests.support.programs import program

SAMPLE, PUBLIC_KEY = Path(__file__).with_name("format-2.zip"), Path(__file__).with_name("format-2.pub")


@pytest.fixture
def folder(tmp_path):
    return Export.read(SAMPLE).save(tmp_path)


@pytest.fixture
def failure(capsys):
    def failure(path, key=PUBLIC_KEY):
        assert main(["evidence", "verify", str(path), "--public-key", str(key)]) == 1
        said = capsys.readouterr()
        assert not said.out and "traceback" not in said.err
        return said.err

    return failure


def test_a_stored_export_verifies_as_a_zip_file_and_as_a_folder(folder, capsys):
    for path in (SAMPLE, folder):
        assert main(["evidence", "verify", str(path), "--public-key", str(PUBLIC_KEY)]) == 0
        assert "No server's history was compared" in capsys.readouterr().out


def test_standard_tools_verify_it_too(folder):
    verify = [program("openssl"), "pkeyutl", "-verify", "-rawin", "-pubin", "-inkey", PUBLIC_KEY]
    for command in ([*verify, "-in", "SHA256SUMS", "-sigfile", "SHA256SUMS.sig"], ["sha256sum", "-c", "SHA256SUMS"]):
        subprocess.run(command, cwd=folder, check=True, capture_output=True)


@pytest.mark.parametrize("name", ["evidence.html", "evidence.json", "SHA256SUMS", "SHA256SUMS.sig"])
def test_a_file_that_is_changed_or_missing_fails(folder, failure, name):
    (folder / name).write_bytes((folder / name).read_bytes() + b" ")
    assert (f"{name} has been changed" if "evidence" in name else "signature does not match") in failure(folder)
    (folder / name).unlink()
    assert f"lacks {name}." in failure(folder)


def test_a_forgery_that_another_key_signed_fails(tmp_path, failure):
    forged = Export.read(SAMPLE).evidence.model_copy(update={"summary": "Erased."})
    assert "another key signed it" in failure(Export.of(forged, Ed25519PrivateKey.generate()).save(tmp_path))


def test_a_signed_record_of_an_altered_history_fails(tmp_path, failure):
    evidence, key = Export.read(SAMPLE).evidence, Ed25519PrivateKey.generate()
    evidence.history.broken_at = 3
    (tmp_path / "key").write_text(signing.public_pem(key.public_key()))
    assert "altered, at or before event 3" in failure(Export.of(evidence, key).save(tmp_path), tmp_path / "key")


def test_other_files_are_named(folder, failure, tmp_path):
    assert "neither an export's folder nor its ZIP file" in failure(folder / "evidence.json")
    assert "not an Ed25519 public key" in failure(folder, folder / "evidence.json")
    (padded := tmp_path / "padded.zip").write_bytes(SAMPLE.read_bytes())
    with zipfile.ZipFile(padded, "a") as archive:
        archive.writestr("../evidence.html", "Erased.")
    assert "exactly these files" in failure(padded)
    assert "unsigned" in failure(Export.of(Export.read(SAMPLE).evidence, None).save(tmp_path / "unsigned"))


def test_a_given_signing_key_is_used_and_never_stored_or_quoted(operator, monkeypatch, tmp_path):
    pem = signing.new_private_pem()
    monkeypatch.setenv("LETHEGATE_SIGNING_KEY", pem)
    assert signing_key(operator.database).public_key() == signing.read_private_key(pem, "").public_key()
    assert b"PRIVATE KEY" not in (tmp_path / "lethegate.db").read_bytes()
    monkeypatch.setenv("LETHEGATE_SIGNING_KEY", "hunter2")
    with pytest.raises(ValueError, match="LETHEGATE_SIGNING_KEY should hold an Ed25519") as refused:
        signing_key(operator.database)
    assert "hunter2" not in str(refused.value)
