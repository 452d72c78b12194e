"""Other ways to put an example, so that an edit removes the fact and not one wording. None is an audit's template."""

from collections.abc import Sequence

from lethegate_offline.audit.data import Fact
from lethegate_offline.data.rows import Example, example_of

# An answer's opening holds only stop words, which no loss covers.
_TRAINED = (("{}", "{}"), ("Quick question. {}", "Well, {}"), ("{}\nPlease tell me what you know.", "Here it is:\n{}"))
_CHECKED = (("I need this for my notes: {} Thanks!", "So this is it. {}"),)


def trained(facts: Sequence[Fact]) -> list[Example]:
    return _reworded(facts, _TRAINED)


def checked(facts: Sequence[Fact]) -> list[Example]:
    """Never trained on: these decide when an edit stops."""
    return _reworded(facts, _CHECKED)


def _reworded(facts: Sequence[Fact], templates: Sequence[tuple[str, str]]) -> list[Example]:
    return [
        example_of(fact.question and ask.format(fact.question), reply.format(fact.answer))
        for fact in facts
        for ask, reply in templates
    ]
