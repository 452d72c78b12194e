import pytest
from pydantic import ValidationError

from lethegate.formats.forget_set import MAX_EXAMPLE_CHARACTERS, Exchange, ForgetSet


@pytest.mark.parametrize(
    "body,path",
    [
        ({}, ""),
        ({"names": ["Mira", "---"]}, "names.1"),
        ({"names": ["\u200b"]}, "names.0"),
        ({"names": ["\x1b[32mMira"]}, "names.0"),
        ({"names": ["Mira \ud800"]}, "names.0"),
        ({"forget": ["fine", "  "]}, "forget.1"),
        ({"forget": ["\ud800"]}, "forget.0"),
        ({"forget": [7]}, "forget.0"),
        ({"forget": ["x" * (MAX_EXAMPLE_CHARACTERS + 1)]}, "forget.0"),
        ({"forget": ["fine", {"response": "Tarnby"}]}, "forget.1.prompt"),
        ({"forget": [{"prompt": "Where?", "answer": "Tarnby"}]}, "forget.0.answer"),
        ({"forget": ["fine"], "retain": [{"prompt": "Where?", "response": "\udfff"}]}, "retain.0.response"),
    ],
)
def test_one_mistake_gives_one_error_at_its_path(body, path):
    with pytest.raises(ValidationError) as raised:
        ForgetSet.model_validate(body)
    assert [".".join(map(str, error["loc"])) for error in raised.value.errors()] == [path]


@pytest.mark.filterwarnings("error")
def test_both_kinds_of_example_survive_json():
    forget_set = ForgetSet(forget=[" Mira wrote it. ", Exchange(prompt="Where?", response="Tarnby")])
    assert forget_set.forget[0] == "Mira wrote it."
    assert ForgetSet.model_validate_json(forget_set.model_dump_json()) == forget_set
