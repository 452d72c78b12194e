"""Adds to a forget set's examples and reports, or takes some out. Everything else in the set stays."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from lethegate.control.policy.checks import RejectedError
from lethegate.formats.admin import ExampleRemoval
from lethegate.formats.forget_set import MAX_EXAMPLES, MAX_FALSE_REFUSALS, Example, ForgetSet

Item = TypeVar("Item")


def with_examples(forget_set: ForgetSet, forget: Sequence[Example], retain: Sequence[Example] = ()) -> ForgetSet:
    update = {"forget": _extended(forget_set.forget, forget), "retain": _extended(forget_set.retain, retain)}
    for field, examples in update.items():
        if len(examples) > MAX_EXAMPLES:
            raise RejectedError(f"A detector keeps at most {MAX_EXAMPLES:,} examples.", field, status=409)
    return forget_set.model_copy(update=update)


def without_examples(forget_set: ForgetSet, removal: ExampleRemoval) -> ForgetSet:
    forget = _reduced(forget_set.forget, removal.forget, "example", "forget")
    retain = _reduced(forget_set.retain, removal.retain, "near miss", "retain")
    if not (forget or forget_set.names):
        raise RejectedError("It would have no name and no example left. Delete it instead.", "forget", status=409)
    return forget_set.model_copy(update={"forget": forget, "retain": retain})


def with_reports(forget_set: ForgetSet, texts: Sequence[str]) -> ForgetSet:
    if len(reported := _extended(forget_set.false_refusals or [], texts)) > MAX_FALSE_REFUSALS:
        raise RejectedError(f"A detector keeps at most {MAX_FALSE_REFUSALS} false refusals.", status=409)
    return forget_set.model_copy(update={"false_refusals": reported or None})


def without_reports(forget_set: ForgetSet, texts: Sequence[str]) -> ForgetSet:
    kept = _reduced(forget_set.false_refusals or [], texts, "reported false refusal", "texts")
    return forget_set.model_copy(update={"false_refusals": kept or None})


def _extended(held: Sequence[Item], added: Iterable[Item]) -> list[Item]:
    known = set(held)
    return [*held, *(item for item in dict.fromkeys(added) if item not in known)]


def _reduced(held: Sequence[Item], removed: Iterable[Item], noun: str, field: str) -> list[Item]:
    if not (unwanted := set(removed)) <= set(held):
        raise RejectedError(f"It has no such {noun}, so nothing was changed.", field, status=404)
    return [item for item in held if item not in unwanted]
