"""The manual builds, and what it tells a reader to type exists. Nothing here starts a server."""

import ast
import inspect
import re
import shlex
import subprocess
import sys
from importlib.util import find_spec
from pkgutil import resolve_name

import pytest
from markdown_it import MarkdownIt

from docs import generate_reference
from lethegate.cli.main import parse
from lethegate.client import AdminClient
from lethegate.server import arguments
from lethegate_offline.audit.config import Config
from tests.support.servers import ROOT

GENERATED = {generate_reference.FOLDER / page for page in generate_reference.PAGES}
READMES = [ROOT / "README.md", ROOT / "examples/README.md"]
WRITTEN = sorted({*READMES, *(ROOT / "docs").rglob("*.md")} - GENERATED)
TOKENS = {page: MarkdownIt().enable("table").parse(page.read_text()) for page in WRITTEN}
INLINE = [child for tokens in TOKENS.values() for token in tokens for child in token.children or []]
SPANS = sorted({child.content for child in INLINE if child.type == "code_inline"})


def blocks(*languages):
    return [token.content for tokens in TOKENS.values() for token in tokens if token.info in languages]


def shell_lines():
    lines = [line for block in blocks("sh") for line in block.replace("\\\n", "").splitlines()]
    return lines + [line[2:] for block in blocks("console") for line in block.splitlines() if line.startswith("$ ")]


def lethegate_commands():
    """A span of two or three plain words, such as `lethegate erase`, only names a command."""
    lines = shell_lines() + [span for span in SPANS if not re.fullmatch(r"lethegate( [a-z-]+){1,2}", span)]
    found = [re.match(r"(?:docker compose exec lethegate )?lethegate (.*)", line) for line in lines]
    return sorted({match[1] for match in found if match})


def test_the_site_builds_with_no_broken_link_or_anchor(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", generate_reference.PAGES)
def test_the_generated_reference_is_current(page):
    written = (generate_reference.FOLDER / page).read_text()
    assert written == generate_reference.render(page), "Run: python -m docs.generate_reference"


@pytest.mark.parametrize("readme", READMES, ids=lambda path: str(path.relative_to(ROOT)))
def test_links_from_outside_the_site_lead_somewhere(readme):
    links = re.findall(r"\]\(([^):#]+)#?([^)]*)\)", readme.read_text())
    assert links
    for path, anchor in links:
        target = readme.parent / path
        assert target.is_file()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_pages_that_the_code_names_exist():
    sources = ["gateway", "offline", "kernels", "benchmarks", "deploy", "scripts", "tests"]
    files = [ROOT / "compose.yaml", ROOT / "Dockerfile", *(path for top in sources for path in (ROOT / top).rglob("*"))]
    texts = [path.read_text() for path in files if path.is_file() and path.suffix in ("", ".py", ".yml", ".yaml")]
    named = {page for text in texts for page in re.findall(r"\bdocs/[\w/-]+\.md", text)}
    assert named and not [page for page in named if not (ROOT / page).is_file()]


@pytest.mark.parametrize("command", lethegate_commands())
def test_each_command_parses(command):
    words = shlex.split(command.partition(" > ")[0], comments=True)
    assert arguments.parse(words[1:]).model if words[0] == "serve" else parse(words).run


def test_each_command_and_flag_that_the_text_names_exists():
    reference = generate_reference.render("commands.md") + generate_reference.render("serve.md")
    commands = [span for span in SPANS if re.fullmatch(r"lethegate( [a-z-]+){1,2}", span)]
    assert commands and not [command for command in commands if not re.search(rf"{command}\n", reference)]
    known = set(re.findall(r"`(--[\w-]+)", reference))
    known |= {f"--{name.replace('_', '-')}" for name in vars(arguments.parse(["MODEL"]))}
    named = {flag for span in SPANS if span.startswith("--") for flag in re.findall(r"--[\w-]+", span)}
    assert named and sorted(named - known) == []


def test_scripts_modules_and_examples_exist():
    text = "\n".join(shell_lines() + SPANS)
    paths = set(re.findall(r"(?<![\w/])(?:scripts|examples|deploy|benchmarks)/[\w./-]+", text))
    assert paths and not [path for path in paths if not (ROOT / path).exists()]
    modules = set(re.findall(r"python -m ([\w.]+)", text))
    assert modules and not [module for module in modules if not find_spec(module)]


@pytest.mark.parametrize("name", [s for s in SPANS if re.fullmatch(r"lethegate(_offline)?(\.(?!db$)\w+)+", s)])
def test_each_python_name_resolves(name):
    assert resolve_name(name)


@pytest.mark.parametrize("source", blocks("python"), ids=lambda source: source.split()[-1])
def test_python_examples_import_and_their_calls_fit_the_signatures(source):
    tree, names = ast.parse(source), {"print": lambda *values: None}
    imports = [node for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom)]
    exec(compile(ast.Module(imports, []), "example", "exec"), names)
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        match call.func:
            case ast.Name(name):
                function, own = names[name], []
            case ast.Attribute(ast.Name("client"), method):
                function, own = getattr(AdminClient, method), [None]
            case ast.Attribute(ast.Call(ast.Name(name)), method):
                function, own = getattr(names[name], method), [None]
            case _:
                pytest.fail(f"This test cannot tell what {ast.unparse(call.func)} is.")
        inspect.signature(function).bind(*own, *call.args, **{keyword.arg: None for keyword in call.keywords})


@pytest.mark.parametrize("source", blocks("toml"))
def test_audit_settings_are_valid(source, tmp_path):
    (path := tmp_path / "audit.toml").write_text(source)
    assert Config.read(path) != Config()
