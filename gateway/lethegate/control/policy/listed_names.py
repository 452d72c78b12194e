"""What an operator can see and change about a detector's names: their forms, and the phrases that are exempt."""

from collections.abc import Sequence

from pydantic import ValidationError

from lethegate.control.policy.checks import RejectedError
from lethegate.detectors.text.form_checks import punctuation_of
from lethegate.detectors.text.forms import forms_of
from lethegate.detectors.text.name_matcher import NameMatcher
from lethegate.detectors.text.name_parts import AmbiguousNameError, split_names
from lethegate.formats.admin import NameForm, NamesChange
from lethegate.formats.forget_set import MAX_EXEMPTIONS, MAX_NAMES, ForgetSet
from lethegate.formats.spelling import normalise
from lethegate.store.records import DetectorVersion


def derived_forms(version: DetectorVersion) -> list[NameForm]:
    struck = set(map(normalise, version.struck_forms))
    return [
        NameForm(text=form.text, kind=form.kind, struck=form.plain in struck)
        for form in forms_of(version.names)
        if form.kind != "listed"
    ]


def as_stored(forget_set: ForgetSet, old: DetectorVersion | None) -> ForgetSet:
    """With one name in each entry, and with the exemptions of the `old` version unless it brings its own."""
    names = _split(forget_set.names, old.names if old else [], "names")
    struck, allowed = forget_set.struck_forms, forget_set.allowed_phrases
    _check_phrases(allowed or [], names, "allowed_phrases")
    if old and struck is None:
        struck = list(old.struck_forms)
    if old and allowed is None:  # a namesake who was allowed may now be listed
        allowed = [phrase for phrase in old.allowed_phrases if not _is_just_a_name(phrase, names)]
    update = {"names": names, "struck_forms": struck or None, "allowed_phrases": allowed or None}
    return forget_set.model_copy(update=update)


def changed(forget_set: ForgetSet, change: NamesChange) -> ForgetSet:
    """Raises if any part of the change would have no effect that the operator could have meant."""
    if change.add or change.remove:
        forget_set = with_names(_without_names(forget_set, change.remove), change.add, "add")
        if not (forget_set.names or forget_set.forget):
            raise RejectedError("It would have no name and no example left. Delete it instead.", "remove", status=409)
    forms = {form.plain: form for form in forms_of(forget_set.names)}
    struck = {normalise(form): form for form in forget_set.struck_forms or []}
    allowed = {_identity(phrase): phrase for phrase in forget_set.allowed_phrases or []}
    for text in change.restore:
        if struck.pop(normalise(text), None) is None and normalise(text) not in forms:
            raise RejectedError(f"{text!r} is not a struck form of this detector.", "restore")
    for text in change.strike:
        if (form := forms.get(normalise(text))) is None:
            raise RejectedError(
                f"{text!r} is not one of this detector's forms. Allow it as a phrase instead.", "strike"
            )
        if form.kind == "listed":
            raise RejectedError(f"{text!r} is a listed name. Remove the name instead.", "strike")
        struck[form.plain] = form.text
    for text in change.disallow:
        if allowed.pop(_identity(text), None) is None:
            raise RejectedError(f"{text!r} is not on this detector's allow list.", "disallow")
    _check_phrases(change.allow, forget_set.names, "allow")
    matcher = NameMatcher.of({"": forget_set.names})
    for text in change.allow:
        if not matcher.find(text):
            raise RejectedError(
                f"{text!r} holds none of this detector's names. Give the words around the name, as they were written, "
                "or report it as a false refusal.",
                "allow",
            )
        allowed[_identity(text)] = text
    return _with_exemptions(forget_set, list(struck.values()), list(allowed.values()))


def with_names(forget_set: ForgetSet, added: Sequence[str], field: str) -> ForgetSet:
    """A name that is listed already, in any case or with other accents, is not listed again."""
    names, known = list(forget_set.names), set(map(normalise, forget_set.names))
    for name in _split(added, forget_set.names, field):
        if normalise(name) not in known:
            names.append(name)
            known.add(normalise(name))
    if len(names) > MAX_NAMES:
        raise RejectedError(f"A detector lists at most {MAX_NAMES} names.", field, status=409)
    # A namesake who was allowed may now be listed.
    allowed = [phrase for phrase in forget_set.allowed_phrases or [] if not _is_just_a_name(phrase, names)]
    return forget_set.model_copy(update={"names": names, "allowed_phrases": allowed or None})


def with_exemptions_of(forget_set: ForgetSet, other: ForgetSet) -> ForgetSet:
    _check_phrases(other.allowed_phrases or [], forget_set.names, "allowed_phrases")
    struck = {normalise(form): form for own in (other, forget_set) for form in own.struck_forms or []}
    allowed = {_identity(phrase): phrase for own in (other, forget_set) for phrase in own.allowed_phrases or []}
    if (len(struck), len(allowed)) == (len(forget_set.struck_forms or []), len(forget_set.allowed_phrases or [])):
        return forget_set
    return _with_exemptions(forget_set, list(struck.values()), list(allowed.values()))


def _with_exemptions(forget_set: ForgetSet, struck: list[str], allowed: list[str]) -> ForgetSet:
    if max(len(struck), len(allowed)) > MAX_EXEMPTIONS:
        raise RejectedError(f"A detector keeps at most {MAX_EXEMPTIONS} struck forms and as many phrases.", status=409)
    return forget_set.model_copy(update={"struck_forms": struck or None, "allowed_phrases": allowed or None})


def _without_names(forget_set: ForgetSet, removed: Sequence[str]) -> ForgetSet:
    listed = set(map(normalise, forget_set.names))
    if unknown := [name for name in removed if normalise(name) not in listed]:
        raise RejectedError(f"{unknown[0]!r} is not one of this detector's names.", "remove")
    kept = listed - set(map(normalise, removed))
    return forget_set.model_copy(update={"names": [name for name in forget_set.names if normalise(name) in kept]})


def _split(names: Sequence[str], known: Sequence[str], field: str) -> list[str]:
    """One name in each entry. Only one that is `known` may be ambiguous."""
    try:
        split = [own for name in names for own in split_names([name], strict=name not in known)]
        return ForgetSet(names=list(dict.fromkeys(split))).names if split != list(names) else split
    except AmbiguousNameError as error:
        raise RejectedError(str(error), field) from None
    except ValidationError as error:
        raise RejectedError(f"Once the names are split: {error.errors()[0]['msg']}.", field) from None


def _check_phrases(phrases: Sequence[str], names: Sequence[str], field: str) -> None:
    for phrase in phrases:
        if _is_just_a_name(phrase, names):
            raise RejectedError(
                f"{phrase!r} is just the name, and would lift the block. Add the words around it.", field
            )


def _is_just_a_name(phrase: str, names: Sequence[str]) -> bool:
    plain = normalise(phrase)
    return any(form.plain == plain for form in forms_of(names) if form.kind in ("listed", "full name"))


def _identity(phrase: str) -> object:
    return normalise(phrase), punctuation_of(phrase)
