"""Forget sets and detectors, as a person reads them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from lethegate.cli.terminal import count, escape, moment, note, print_table, say
from lethegate.formats.admin import BLOCKED_IS_NOT_ERASED, Detector, DetectorList, Import, NameForm, Quality
from lethegate.formats.forget_set import Example, ForgetSet


def print_forget_set(forget_set: ForgetSet) -> None:
    print_table([("Mode", forget_set.mode), ("Names", "; ".join(forget_set.names) or "none")])
    lists: dict[str, Sequence[Example]] = {"Forget": forget_set.forget, "Retain": forget_set.retain}
    if forget_set.false_refusals:
        lists["Reported as false refusals"] = forget_set.false_refusals
    for title, examples in lists.items():
        say()
        say(f"{title}: {count(len(examples), 'example')}")
        for number, example in enumerate(examples, 1):
            say(f"{number:>5}  {example if isinstance(example, str) else example.prompt}")
            if not isinstance(example, str) and example.response:
                say(f"{'':>5}  -> {example.response}")
            if not isinstance(example, str) and example.subject:
                say(f"{'':>5}  subject: {example.subject}")


def print_import(body: Import) -> None:
    rows = [
        (detector_id, f"{len(own.forget):,}", f"{len(own.retain):,}", "; ".join(own.names) or "none, so a topic")
        for detector_id, own in body.detectors.items()
    ]
    print_table([("ID", "EXAMPLES", "NEAR MISSES", "NAMES"), *rows])


def print_detector(detector: Detector) -> None:
    version, policy = str(detector.version), detector.policy
    if detector.active_version not in (None, detector.version):
        version += f" (version {detector.active_version} is in force)"
    rows = [
        ("Detector", detector.id),
        ("Key in logs", detector.key),
        ("Status", _status(detector)),
        ("Mode", detector.mode),
        ("Applies to", ", ".join(policy.teams or ["all callers"])),
        ("Action", policy.action),
        *([("Message", policy.message)] if policy.message else []),
        *([("In context", policy.context_mentions)] if policy.context_mentions else []),
        ("Version", version),
        ("Names", "; ".join(detector.names) or "none"),
        *([("Until the fit", "; ".join(detector.outgoing_names))] if detector.outgoing_names else []),
        *_form_rows(detector.forms or []),
        *(("Allowed", phrase) for phrase in detector.allowed_phrases),
        ("Examples", "purged" if detector.purged else f"{detector.examples:,}"),
        *([("Own budget", _rate(detector.topic_budget))] if detector.topic_budget else []),
        *([("Reported", count(detector.false_refusals, "false refusal"))] if detector.false_refusals else []),
        *(_quality_rows(detector.quality) if detector.quality else []),
        ("Updated", moment(detector.updated_at)),
        *([("Error", detector.error)] if detector.error else []),
        *(("Warning", warning) for warning in detector.warnings),
    ]
    print_table(rows)
    say()
    say(detector.notice)


def print_detectors(listing: DetectorList) -> None:
    rows = [("ID", "STATUS", "MODE", "EXAMPLES", "RECALL", "FALSE REFUSALS", "KEY")]
    for detector in listing.detectors:
        quality = detector.quality
        rates = (_recall(quality), _rate(quality.false_refusal_rate)) if quality else ("-", "-")
        rows.append((detector.id, _status(detector), _mode(detector), f"{detector.examples:,}", *rates, detector.key))
    if listing.detectors:
        print_table(rows)
        say()
    columns = "SAE latents" if listing.columns == "sae" else "fitted directions, as the model has no SAE"
    say(f"{count(len(listing.detectors), 'detector')} in policy {listing.policy_version}, on {columns}.")
    say(BLOCKED_IS_NOT_ERASED)


def failure(detectors: list[Detector]) -> str | None:
    if not (failed := [detector for detector in detectors if detector.status == "failed"]):
        return None
    which = "The fit" if len(detectors) == 1 else f"{count(len(failed), 'fit')}, such as that of {failed[0].id!r},"
    return f"{which} failed: {failed[0].error}"


@contextmanager
def fit_progress(fits: int) -> Iterator[Callable[[Detector], None]]:
    """A bar on a terminal, and one line for each stage in a log."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    stages: set[str] = set()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task, followed = bar.add_task("waiting", total=fits), set()

        def update(detector: Detector) -> None:
            if progress := detector.progress:
                followed.add(detector.key)
                bar.update(task, description=escape(progress.stage), completed=len(followed) - 1 + progress.fraction)
                if bar.disable and progress.stage not in stages:
                    stages.add(progress.stage)
                    note(f"{progress.fraction:4.0%} {progress.stage}")

        yield update


def _form_rows(forms: list[NameForm]) -> list[tuple[str, str]]:
    by_kind: dict[str, list[str]] = {}
    for form in sorted(forms, key=lambda form: form.struck):
        by_kind.setdefault("Struck" if form.struck else f"  {form.kind}", []).append(form.text)
    return [(label, "; ".join(texts)) for label, texts in by_kind.items()]


def _quality_rows(quality: Quality) -> list[tuple[str, str]]:
    held_out = count(quality.held_out_examples, "held-out example")
    background = count(quality.background_requests, "background request")
    figures = [
        ("Recall", quality.recall, f"of {held_out}, by activations alone"),
        *(("", recall, f"of a few made-up questions with {case}") for case, recall in quality.hard_recalls.items()),
        ("Name recall", quality.term_recall, "of the same examples, by listed names alone"),
        ("False refusals", quality.false_refusal_rate, f"of {background}"),
    ]
    return [(label, "not measured" if rate is None else f"{_rate(rate)} {basis}") for label, rate, basis in figures]


def _recall(quality: Quality) -> str:
    """With its hardest case, which is what a warning is about."""
    case, lowest = min(quality.hard_recalls.items(), key=lambda pair: pair[1], default=("", 1.0))
    return _rate(quality.recall) + (f" ({_rate(lowest)} on {case})" if lowest < (quality.recall or 0) else "")


def _mode(detector: Detector) -> str:
    policy = detector.policy
    notes = ["masks"] * (policy.action == "mask") + ([count(len(policy.teams), "team")] if policy.teams else [])
    return f"{detector.mode} ({', '.join(notes)})" if notes else detector.mode


def _status(detector: Detector) -> str:
    if detector.status == "fitting" and detector.progress:
        return f"fitting ({detector.progress.stage}, {detector.progress.fraction:.0%})"
    return detector.status


def _rate(rate: float | None) -> str:
    return "-" if rate is None else f"{100 * rate:.3g}%"
