"""`lethegate score`: would this text be refused, and why?"""

import argparse
import sys

from lethegate.cli.terminal import add_client_options, count, print_json, print_table, say
from lethegate.client import connect
from lethegate.formats.admin import DetectorScore, Score, ScoreRequest

_CLOSEST = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_text_options(parser)
    add_client_options(parser)
    parser.set_defaults(run=_run)


def add_text_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("text", metavar="TEXT", help="scored as one user message; - reads standard input")
    parser.add_argument("--answer", metavar="TEXT", help="the model's answer to it, to be scored too")


def read_request(args: argparse.Namespace) -> ScoreRequest:
    text = sys.stdin.read() if args.text == "-" else args.text
    if args.answer:
        return ScoreRequest(messages=[{"role": "user", "content": text}, {"role": "assistant", "content": args.answer}])
    return ScoreRequest(text=text)


def _run(args: argparse.Namespace) -> int:
    request = read_request(args)
    with connect(args.url, args.state_dir) as client:
        (print_json if args.json else _print_score)(client.score(request))
    return 0


def _print_score(score: Score) -> None:
    say(f"{'Blocked' if score.blocked else 'Not blocked'} under policy {score.policy_version}.")
    for detector in score.detectors:
        if reason := detector.reason:
            say(f"{detector.id}: {reason.text}" + (f" ({reason.excerpt.marked!r})" if reason.excerpt else ""))
    for gap in score.gaps * (not score.blocked):
        say(gap.text)
    shown = [detector for rank, detector in enumerate(score.detectors) if rank < _CLOSEST or detector.triggered]
    if shown:
        say()
        print_table([("ID", "MODE", "TRIGGERED", "SCORE", "THRESHOLD", "NAME", "TOKENS"), *map(_row, shown)])
    if hidden := len(score.detectors) - len(shown):
        say(f"... and {count(hidden, 'detector')} further from triggering; --json lists them.")
    for detector in (detector for detector in shown if detector.triggered and detector.latents):
        say()
        print_table([(detector.id, "TOKEN", "ADDS", "IN BACKGROUND TEXT, FIRES MOST ON"), *_evidence(detector)])
    say()
    say(score.notice)


def _evidence(detector: DetectorScore) -> list[tuple[str, ...]]:
    tokens = {item.position: repr(item.token) for item in detector.tokens}
    return [
        (
            "direction" if item.latent is None else f"latent {item.latent}",
            tokens.get(item.position, "-"),
            f"{item.contribution:.2f}",
            " | ".join(item.snippets) or "nothing",
        )
        for item in detector.latents[:_CLOSEST]
    ]


def _row(detector: DetectorScore) -> tuple[str, ...]:
    return (
        detector.id,
        detector.mode,
        "yes" if detector.triggered else "no",
        *("-" if value is None else f"{value:.2f}" for value in (detector.score, detector.threshold)),
        "matched" if detector.term_matched else "-",
        " ".join(repr(item.token) for item in detector.tokens[:_CLOSEST]) or "-",
    )
