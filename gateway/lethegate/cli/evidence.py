"""`lethegate evidence`: signed exports, and their verification."""

import argparse
from pathlib import Path

from pydantic import BaseModel

from lethegate.cli.terminal import add_client_options, count, moment, print_json, say
from lethegate.client import AdminClient, AdminError, connect
from lethegate.evidence import signing
from lethegate.evidence.export import Export
from lethegate.formats.evidence import Evidence
from lethegate.formats.history import HistoryCheck


class _Verified(BaseModel):
    key: str
    signer: str
    compared_with_server: bool


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    export = actions.add_parser("export", help="write a signed page and JSON that hold no name or example")
    export.add_argument("id", metavar="ID", help="a detector's id or key")
    export.add_argument("--out", type=Path, default=Path(), metavar="DIR", help="gets a new folder (default: here)")
    verify = actions.add_parser("verify", help="check an export's signature, and that the history is unchanged")
    verify.add_argument(
        "path", nargs="?", type=Path, metavar="PATH", help="its folder or ZIP file (default: check only the history)"
    )
    verify.add_argument(
        "--public-key", type=Path, metavar="FILE", help="trust this key, and ask no server unless --url is given"
    )
    public_key = actions.add_parser("public-key", help="print the key with which exports are verified")
    for action, run in {export: _export, verify: _verify, public_key: _public_key}.items():
        add_client_options(action)
        action.set_defaults(run=run)


def _export(args: argparse.Namespace) -> int:
    with connect(args.url, args.state_dir) as client:
        export = Export.unzipped(client.export_evidence(args.id), "The server's reply")
    folder, evidence = export.save(args.out), export.evidence
    if args.json:
        print_json(evidence)
    else:
        say(evidence.summary)
        for caution in evidence.cautions:
            say(f"Caution: {caution}")
        say(f"Wrote evidence.html, evidence.json and their signature to {folder}.")
    return 0


def _public_key(args: argparse.Namespace) -> int:
    with connect(args.url, args.state_dir) as client:
        key = client.get_public_key()
    if args.json:
        print_json(key)
    else:
        for line in key.pem.splitlines():
            say(line)
    return 0


def _verify(args: argparse.Namespace) -> int:
    if args.path is None:
        if args.public_key:
            raise ValueError("Give the PATH of the export that --public-key is to verify.")
        return _verify_history(args)
    export, asks_server = Export.read(args.path), bool(args.url or not args.public_key)
    pem = args.public_key.read_bytes() if args.public_key else _servers_key(args)
    key = signing.read_public_key(pem, str(args.public_key or "The server's key"))
    evidence = export.verify(key)
    history = _intact(evidence.history, "The signature is valid, but the history")
    if asks_server:
        with connect(args.url, args.state_dir) as client:
            _compare(client, history)
    _report(args, evidence, signing.fingerprint(key), asks_server)
    return 0


def _verify_history(args: argparse.Namespace) -> int:
    with connect(args.url, args.state_dir) as client:
        history = _intact(client.check_history(), "The server's history")
    if args.json:
        print_json(history)
    else:
        say(f"The chain of {count(history.events, 'event')} is intact, and ends in {history.hash}.")
        say("Only an earlier export can show that it was not rewritten as a whole.")
    return 0


def _servers_key(args: argparse.Namespace) -> bytes:
    try:
        with connect(args.url, args.state_dir) as client:
            return client.get_public_key().pem.encode()
    except AdminError as error:
        raise AdminError(f"{error} To verify without a server, give --public-key.", error.status) from error


def _intact(history: HistoryCheck | None, whose: str) -> HistoryCheck:
    if history is None:
        raise ValueError(f"{whose} was not checked for this export.")
    if history.broken_at is not None:
        raise ValueError(f"{whose} has been altered, at or before event {history.broken_at}.")
    return history


def _compare(client: AdminClient, signed: HistoryCheck) -> None:
    if _intact(client.check_history(signed.newest), "The signature is valid, but the server's history") != signed:
        raise ValueError(
            "The signature is valid, but the server's history is not the one that was signed. "
            "It has been rewritten or restored from a backup, or this is another server."
        )


def _report(args: argparse.Namespace, evidence: Evidence, signer: str, compared: bool) -> None:
    if args.json:
        return print_json(_Verified(key=evidence.key, signer=signer, compared_with_server=compared))
    say(f"Verified: the evidence for subject {evidence.key}, of {moment(evidence.created)}, is unchanged.")
    say(f"It was signed by the key {signer}.")
    say(
        "The server's history still holds what was signed." if compared else "No server's history was compared with it."
    )
