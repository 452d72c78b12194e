"""`lethegate erasure`: the jobs that a worker carries out."""

import argparse

from lethegate.cli.terminal import add_client_options, moment, note, print_json, print_table, say
from lethegate.client import connect
from lethegate.formats.erasure_jobs import OPEN_STATUSES, ErasureJob, Review


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    listing = actions.add_parser("list", help="list the open jobs, and those that ended last")
    listing.add_argument("subject", metavar="ID", nargs="?", help="only this subject's")
    start = actions.add_parser("start", help="block a registered subject, and queue its erasure")
    start.add_argument("subject", metavar="ID", help="a detector's id or key")
    show = actions.add_parser("show", help="show a job, and what the model knows if that awaits review")
    review = actions.add_parser("review", help="accept what the model knows, and queue the edit")
    for kind in ("fact", "neighbour"):
        about = f"leave out the {kind} of this number in `show`; may be repeated"
        review.add_argument(f"--skip-{kind}", type=int, action="append", default=[], metavar="N", help=about)
    approve = actions.add_parser("approve", help="swap in the job's audited checkpoint")
    approve.add_argument("--override", metavar="REASON", help="as for `lethegate checkpoint activate`")
    cancel = actions.add_parser("cancel", help="end a job before its swap; the block stays")
    for action in (show, review, approve, cancel):
        action.add_argument("number", metavar="JOB", type=int, help="the job's number")
    runs = {listing: _list, start: _start, show: _show, review: _review, approve: _approve, cancel: _cancel}
    for action, run in runs.items():
        add_client_options(action)
        action.set_defaults(run=run)


def _list(args: argparse.Namespace) -> int:
    with connect(args.url, args.state_dir) as client:
        listing = client.list_erasures(args.subject)
    if args.json:
        print_json(listing)
        return 0
    rows = [(str(job.number), job.key, job.status, moment(job.requested_at), job.summary) for job in listing.jobs]
    print_table([("JOB", "SUBJECT", "STATUS", "ASKED", "NOW"), *rows])
    if not listing.workers and any(job.status in OPEN_STATUSES for job in listing.jobs):
        note("warning: No worker is running. Start one with `lethegate worker`.")
    return 0


def _start(args: argparse.Namespace) -> int:
    with connect(args.url, args.state_dir) as client:
        return _print(args, client.start_erasure(args.subject))


def _show(args: argparse.Namespace) -> int:
    with connect(args.url, args.state_dir) as client:
        _print(args, job := client.get_erasure(args.number))
        if job.status == "awaiting_review" and not args.json:
            found = client.get_discovery(job.number)
            for kind, facts in {"Fact": found.facts, "Neighbour": found.neighbours}.items():
                for number, fact in enumerate(facts, 1):
                    say(f"{kind} {number}: {fact.question} {fact.answer}")
    return 0


def _review(args: argparse.Namespace) -> int:
    with connect(args.url, args.state_dir) as client:
        found = client.get_discovery(args.number)
        review = Review(
            facts_left_out=_places(args.skip_fact, len(found.facts), "fact"),
            neighbours_left_out=_places(args.skip_neighbour, len(found.neighbours), "neighbour"),
        )
        return _print(args, client.accept_review(args.number, review))


def _places(numbers: list[int], listed: int, kind: str) -> list[int]:
    if wrong := [number for number in numbers if not 1 <= number <= listed]:
        raise ValueError(f"There is no {kind} {wrong[0]}. See `lethegate erasure show`.")
    return [number - 1 for number in numbers]


def _approve(args: argparse.Namespace) -> int:
    with connect(args.url, args.state_dir) as client:
        job = client.approve_swap(args.number, client.get_erasure(args.number).checkpoint or "", args.override)
        if job.swap:
            client.wait_for_swap(client.get_swap(job.swap))
        _print(args, job := client.get_erasure(args.number))
    return int(job.status != "done")


def _cancel(args: argparse.Namespace) -> int:
    with connect(args.url, args.state_dir) as client:
        return _print(args, client.cancel_erasure(args.number))


def _print(args: argparse.Namespace, job: ErasureJob) -> int:
    if args.json:
        print_json(job)
        return 0
    say(" ".join(filter(None, [f"Job {job.number}, for subject {job.key}:", job.summary, job.reason])))
    for attempt in job.attempts:
        say(f"Attempt {attempt.number} ({attempt.method}) failed: {' '.join(attempt.reasons)}")
    return 0
