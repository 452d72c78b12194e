"""How a change to a detector could weaken its block, in words for the person who must approve it."""

from collections.abc import Iterable, Iterator

from lethegate.formats.admin import ExampleRemoval, NamesChange, ScoreRequest
from lethegate.formats.detector_policy import DetectorPolicy
from lethegate.formats.forget_set import Example, ForgetSet

TO_SHADOW = "puts it in shadow"

_EXEMPTIONS = {
    "retain": "near misses",
    "false_refusals": "reported false refusals",
    "struck_forms": "struck forms",
    "allowed_phrases": "allowed phrases",
}


def by_replacing(old: ForgetSet, new: ForgetSet) -> Iterator[str]:
    """Every difference but more names, more examples to refuse, and a change to blocking."""
    yield from (f"drops the name {name!r}" for name in old.names if name not in new.names)
    if dropped := set(old.forget) - set(new.forget):
        yield f"drops {len(dropped):,} of its examples"
    for field in sorted(ForgetSet.model_fields.keys() - {"names", "forget", "confirm_common_names"}):
        before, after = getattr(old, field), getattr(new, field)
        if field in _EXEMPTIONS:
            if after is not None and after != (before or []):  # left out, they are kept
                yield f"sets its {_EXEMPTIONS[field]} to {_quoted(after) or 'none'}"
        elif after != before and (field, after) != ("mode", "block"):
            setting = {None: "none", True: "on", False: "off"}.get(after, after)
            yield TO_SHADOW if field == "mode" else f"sets its {field.replace('_', ' ')} to {setting}"


def by_merging(old: ForgetSet, added: ForgetSet) -> Iterator[str]:
    for field, noun in _EXEMPTIONS.items():
        held = set(getattr(old, field) or [])
        if new := [text for text in getattr(added, field) or [] if text not in held]:
            yield f"adds to its {noun} {_quoted(new)}"
    if added.topic_budget not in (None, old.topic_budget):
        yield f"sets its topic budget to {added.topic_budget}"


def by_changing_names(change: NamesChange) -> Iterator[str]:
    yield from (f"drops the name {name!r}" for name in change.remove)
    yield from (f"strikes the form {form!r}" for form in change.strike)
    yield from (f"allows the phrase {phrase!r}" for phrase in change.allow)


def by_removing(removal: ExampleRemoval) -> Iterator[str]:
    for noun, examples in (("examples", removal.forget), ("near misses", removal.retain)):
        if examples:
            yield f"drops the {noun} {_quoted(examples)}"


def by_changing_policy(old: DetectorPolicy, new: DetectorPolicy) -> Iterator[str]:
    if new.is_weaker_than(old):
        callers = f"only the teams {_quoted(new.teams)}" if new.teams else "all callers"
        yield f"makes it {'mask mentions' if new.action == 'mask' else 'refuse requests'}, for {callers}"
        if new.message != old.message:
            yield f"sets its refusal message to {new.message!r}" if new.message else "drops its refusal message"
        if new.context_mentions != old.context_mentions:
            yield f"sets what a mention in context does to {new.context_mentions or 'the default'}"


def reported_text(request: ScoreRequest) -> str:
    """Messages may hold more than plain text, and an approver must see all that would be let through."""
    is_plain = all(
        own.keys() == {"role", "content"} and isinstance(own["content"], str) for own in request.messages or []
    )
    return _quoted(request.typed) if is_plain else repr(request.messages)


def _quoted(texts: Iterable[Example]) -> str:
    return ", ".join(repr(one if isinstance(one, str) else f"{one.prompt} {one.response}".strip()) for one in texts)
