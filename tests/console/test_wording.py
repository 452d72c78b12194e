"""Nothing that the console can show names a flag, a command or a field. Such advice goes in an error's `hint`."""

import ast
import re

import pytest

from tests.support.servers import ROOT

SOURCE = ROOT / "gateway/lethegate"
PACKAGES = ("control", "detectors", "evidence", "formats", "store", "server/admin", "server/access", "vllm_backend")
NEVER_IN_THE_CONSOLE = (
    # They only stop a server from starting.
    *("detectors/setup.py", "evidence/signing.py", "store/folder.py"),
    *("store/connection.py", "store/swaps.py:reset", "server/access/admin_port.py", "server/access/control.py"),
    *("server/access/flags.py", "server/access/oidc.py:_read"),
    *(
        "vllm_backend/config.py",
        "vllm_backend/versions.py",
        "vllm_backend/patches.py",
        "vllm_backend/frontend/flags.py",
    ),
    # No message for staff.
    *("store/migrations/", "store/scrubbing.py", "formats/moderations.py", "server/access/metrics.py"),
    "vllm_backend/frontend/requests.py",
    # They speak of the user's file, and reach the console through the upload reader, which has tests of its own.
    "formats/reader/",
)
JARGON = re.compile(r"(?<![\w-])--[a-z]|`|\blethegate [a-z]|(?<!\w)'[a-z]+'(?!\w)|\b[a-z]+_[a-z][a-z_]+\b|LETHEGATE_")
FLAG_OR_COMMAND = re.compile(r"\s--[a-z][a-z-]+[ .,]|\blethegate [a-z]")


def sentences(node, function=""):
    """Each string with a space in it, and its function. Documentation, hints and log lines are left out."""
    match node:
        case ast.Expr(ast.Constant()) | ast.keyword("description" | "help" | "hint"):
            return
        case ast.Call(ast.Attribute(ast.Name("logger"))):
            return
        case ast.FunctionDef(name) | ast.AsyncFunctionDef(name):
            function = name
        case ast.Constant(str(text)) if " " in text and "SELECT" not in text:
            yield text, function
    for child in ast.iter_child_nodes(node):
        yield from sentences(child, function)


def jargon(code, name=""):
    found = sentences(ast.parse(code))
    shown = (text for text, function in found if not f"{name}:{function}".startswith(NEVER_IN_THE_CONSOLE))
    return [text for text in shown if JARGON.search(text)]


def test_the_servers_messages_name_no_flag_command_or_field():
    paths = [path for package in PACKAGES for path in (SOURCE / package).rglob("*.py")]
    found = {str(path): jargon(path.read_text(), path.relative_to(SOURCE).as_posix()) for path in paths}
    assert len(found) > 100 and {path: texts for path, texts in found.items() if texts} == {}


def test_the_consoles_own_words_name_no_flag_or_command():
    paths = [path for path in (SOURCE / "server/console/static").rglob("*.js") if path.parent.name != "vendor"]
    lines = [line for path in paths for line in path.read_text().splitlines() if not line.lstrip().startswith("//")]
    assert len(lines) > 500 and list(filter(FLAG_OR_COMMAND.search, lines)) == []


@pytest.mark.parametrize("advice", ["Give --force.", "Run `erase`.", "Remove it from 'names'.", "Set topic_budget."])
def test_a_new_one_would_be_caught_unless_it_is_a_hint(advice):
    assert jargon(f'raise RejectedError(f"{{name}} is wrong. {advice}")')
    assert not jargon(f'raise RejectedError("It is wrong.", hint="{advice}")')
