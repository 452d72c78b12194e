"""`lethegate worker`."""

import argparse
import re
import signal
import socket
import sys
from functools import partial
from pathlib import Path

from lethegate.cli import audit_options, erasure_options
from lethegate.cli.terminal import add_server_options, note
from lethegate.client.settings import admin_key, server_url
from lethegate.client.worker import WorkerClient
from lethegate.formats.erasure_jobs import MAX_BATCH, Claim
from lethegate.formats.state_dir import WORKER_KEY_VARIABLE, worker_key
from lethegate_offline.audit.reading import read_facts
from lethegate_offline.erase.worker.loop import work
from lethegate_offline.erase.worker.tasks import Setup


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Carry out the erasures that are queued on a server, until stopped. It needs the server's checkpoint store, "
        f"and a key with the role worker in ${WORKER_KEY_VARIABLE}, or else an admin key."
    )
    parser.add_argument("--name", help="what the console calls it (default: this machine's name)")
    parser.add_argument(
        "--max-subjects",
        type=int,
        default=Claim.model_fields["batch_size"].default,
        metavar="N",
        help=f"in one edit, up to {MAX_BATCH} (default: %(default)s)",
    )
    add_server_options(parser)
    erasure_options.add_options(parser, Path("lethegate-worker"))
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    if not 1 <= args.max_subjects <= MAX_BATCH:
        raise ValueError(f"--max-subjects should be from 1 to {MAX_BATCH}.")
    name = re.sub(r"[^\w.@-]", "-", args.name or socket.gethostname())[:64]
    general = read_facts(args.general) if args.general else None
    setup = Setup(
        erasure_options.read_options(args),
        general.forget + general.retain if general else [],
        partial(audit_options.read_graders, args),
        note,
    )
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with WorkerClient(server_url(args.url), worker_key() or admin_key(args.state_dir)) as client:
        work(client, setup, name, args.max_subjects)
