"""Searches, filters, sorts and counts the cases."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import date
from typing import Any

from lethegate.control.cases.assessment import CONCERNS, PROTECTIONS
from lethegate.formats.cases import Case, CaseOrder, CasePage, CaseSearch, CaseTotals, Protection
from lethegate.formats.spelling import normalise

_GAPS: dict[Protection, str] = {
    "exposed": "exposed",
    "shadow": "exposed in shadow",
    "some_teams": "exposed to some teams",
    "name_only": "covered by name only",
}


def _attention(case: Case) -> tuple[int, date]:
    first = CONCERNS.index(case.reasons[0].concern) if case.reasons else len(CONCERNS)
    return first, _open_due_date(case) or date.max


def _open_due_date(case: Case) -> date | None:
    return case.due.date if case.due and case.due.status != "met" else None


# A case for which one gives None comes last, in either direction.
_SORT_KEYS: dict[CaseOrder, Callable[[Case], Any]] = {
    "attention": _attention,
    "id": lambda case: _in_natural_order(case.id or case.key),
    "name": lambda case: normalise(case.names[0]) if case.names else None,
    "protection": lambda case: PROTECTIONS.index(case.protection),
    "due": lambda case: (case.due.status == "met", case.due.date) if case.due else None,
    "requests": lambda case: sum(case.requests.values()),
    "updated": lambda case: case.updated_at,
}


def page_of(cases: Sequence[Case], query: CaseSearch, policy_version: int, may_see_names: bool) -> CasePage:
    """Without `may_see_names`, neither what is found nor its order depends on an id or a name."""
    if not may_see_names:
        cases = [case.model_copy(update={"id": case.id and case.key, "names": []}) for case in cases]
    words = normalise(query.search).split()
    found = [case for case in cases if _passes_filters(case, query) and _has_words(case, words)]
    if query.keys is not None:
        keys = set(query.keys)
        found = [case for case in found if case.key in keys]
    if query.search.strip() and not words:  # an id may be all punctuation
        found = [case for case in found if query.search.strip() in (case.id or "")]
    last_page = max(len(found) - 1, 0) // (query.limit or 1) * query.limit
    offset = query.offset if query.offset < len(found) else last_page
    return CasePage(
        cases=_sorted(found, query)[offset : offset + query.limit] if query.limit else [],
        matching=len(found),
        offset=offset,
        totals=_totals(cases),
        policy_version=policy_version,
    )


def _passes_filters(case: Case, query: CaseSearch) -> bool:
    return (
        (not query.protection or case.protection in query.protection)
        and (not query.concern or any(reason.concern in query.concern for reason in case.reasons))
        and (not query.needs_attention or bool(case.reasons))
    )


def _has_words(case: Case, words: list[str]) -> bool:
    """A key is found only by its start, or a few letters of any name would find random cases."""
    if not words or (len(words) == 1 and len(words[0]) >= 6 and case.key.startswith(words[0])):
        return True
    own = normalise(" ".join([case.id if case.id and case.id != case.key else "", *case.names]))
    joined = own.replace(" ", "")  # "OQuell" for "O'Quell"
    return all(word in own or (len(word) > 3 and word in joined) for word in words)


def _sorted(cases: list[Case], query: CaseSearch) -> list[Case]:
    keyed = [(_SORT_KEYS[query.sort](case), case) for case in sorted(cases, key=_SORT_KEYS["id"])]
    known = sorted((pair for pair in keyed if pair[0] is not None), key=lambda pair: pair[0], reverse=query.descending)
    return [case for _, case in known] + [case for key, case in keyed if key is None]


def _in_natural_order(text: str) -> tuple[str, str]:
    """So that ticket 9 comes before ticket 10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), normalise(text)), text


def _totals(cases: Sequence[Case]) -> CaseTotals:
    protections = Counter(case.protection for case in cases)
    concerns = Counter(concern for case in cases for concern in {reason.concern for reason in case.reasons})
    return CaseTotals(
        cases=len(cases),
        need_attention=sum(bool(case.reasons) for case in cases),
        fitting=sum(case.status == "fitting" for case in cases),
        by_protection={protection: protections[protection] for protection in PROTECTIONS},
        by_concern={concern: concerns[concern] for concern in CONCERNS},
        summary=_summary(protections) + _about_descriptions(cases),
    )


def _summary(protections: Counter[Protection]) -> str:
    if not protections:
        return "There are no cases, so nobody is blocked."
    gaps = [
        f"{count:,} {'case is' if count == 1 else 'cases are'} {words}."
        for protection, words in _GAPS.items()
        if (count := protections[protection])
    ]
    return " ".join(gaps) or "Every case is blocked or erased."


def _about_descriptions(cases: Sequence[Case]) -> str:
    count = sum(case.protection == "blocked" and case.needs_a_name for case in cases)
    who = "1 blocked case" if count == 1 else f"{count:,} blocked cases"
    return f" For {who}, a description without the name is answered." if count else ""
