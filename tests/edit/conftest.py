import json

import pytest

from tests.models.tiny import FORGET, RETAIN, save, taught_model


@pytest.fixture(scope="package")
def inputs(tmp_path_factory):
    """A folder with a model that knows the facts, and the two sets."""
    folder = tmp_path_factory.mktemp("inputs")
    save(taught_model(), folder / "model")
    for name, examples in {"forget": FORGET, "retain": RETAIN}.items():
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(example.model_dump()) + "\n" for example in examples))
    return folder


@pytest.fixture
def command(inputs):
    def arguments(method, out, *flags):
        files = ["--model", inputs / "model", "--forget", inputs / "forget.jsonl", "--retain", inputs / "retain.jsonl"]
        return list(map(str, ["edit", method, *files, "--out", out, *flags]))

    return arguments
