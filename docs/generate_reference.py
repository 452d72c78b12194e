"""Writes the reference pages that come from the code. Run `python -m docs.generate_reference` from the root."""

import argparse
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock

from fastapi import FastAPI
from fastapi.routing import APIRoute
from prometheus_client import CollectorRegistry

from lethegate.cli import audit
from lethegate.cli.main import COMMANDS, build_parser
from lethegate.torch_addons import hide_mismatched

FOLDER = Path(__file__).parent / "reference"
_NOTICE = "<!-- Written by `python -m docs.generate_reference`. Change the code, not this page. -->"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Iterable[str]) -> str:
        return "| " + " | ".join(" ".join(cell.split()).replace("|", "&#124;") for cell in cells) + " |"

    return "\n".join([line(header), "|" + "---|" * len(header), *map(line, rows)])


def code(items: Iterable[object]) -> str:
    return ", ".join(f"`{item}`" for item in items)


def commands() -> Iterator[str]:
    yield "# Commands"
    yield (
        "An option may stand anywhere among a command's arguments. The exit status is 1 after an error, and 2 after a "
        "mistake in the command. Set `LETHEGATE_DEBUG=1` to get a traceback in place of the error line."
    )
    links = {name: "serve.md" if name == "serve" else f"#lethegate-{name}" for name in COMMANDS}
    yield table(["Command", "Use it to"], ([f"[`{name}`]({link})", COMMANDS[name][1]] for name, link in links.items()))
    for parser, about in _subcommands(build_parser()):
        if parser.prog != "lethegate serve":
            yield from _command(parser, about)
        if parser.prog == "lethegate audit":  # its first word is a checkpoint or one of these
            for name, add_arguments in audit.SUBCOMMANDS.items():
                add_arguments(further := argparse.ArgumentParser(prog=f"lethegate audit {name}"))
                yield from _command(further, "")


def _command(parser: argparse.ArgumentParser, about: str) -> Iterator[str]:
    """Options that all of its subcommands have are listed once."""
    yield f"## {parser.prog}"
    yield _sentence(parser.description or about)
    children = list(_subcommands(parser))
    first, *others = [_arguments(child) for child, _ in children] or [_arguments(parser)]
    shared = [row for row in first if all(row in rows for rows in others)] if others or not children else []
    if shared:
        yield table(["Argument of every subcommand" if children else "Argument", "Meaning"], shared)
    for child, about_child in children:
        yield f"### {child.prog}"
        yield " ".join(map(_sentence, dict.fromkeys(filter(None, [about_child, child.description]))))
        if own := [row for row in _arguments(child) if row not in shared]:
            yield table(["Argument", "Meaning"], own)


def _sentence(text: str) -> str:
    return text[:1].upper() + text[1:].rstrip(".") + "."


def _subcommands(parser: argparse.ArgumentParser) -> Iterator[tuple[argparse.ArgumentParser, str]]:
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            yield from ((action.choices[choice.dest], choice.help or "") for choice in action._choices_actions)


def _arguments(parser: argparse.ArgumentParser) -> list[tuple[str, str]]:
    listed = [action for action in parser._actions if action.dest != "help" and action.help != argparse.SUPPRESS]
    return [(_spelling(action), _meaning(action)) for action in listed]


def _spelling(action: argparse.Action) -> str:
    name = action.dest.rpartition("_")[2] if action.option_strings else action.dest
    value = str(action.metavar or name.upper()) + " ..." * (action.nargs in ("+", "*"))
    takes_value = action.nargs != 0 and not action.choices
    return code(f"{flag} {value}" if takes_value else flag for flag in action.option_strings) or f"`{value}`"


def _meaning(action: argparse.Action) -> str:
    notes = [f"one of {code(action.choices)}"] if action.choices else []
    notes += ["required"] if action.required and action.option_strings else []
    return " ".join([(action.help or "") % vars(action), *(f"({note})" for note in notes)])


def serve() -> Iterator[str]:
    from lethegate.server.arguments import _add_own_flags

    _add_own_flags(parser := argparse.ArgumentParser(add_help=False))
    parser.set_defaults(state_dir="$LETHEGATE_STATE_DIR, else ./.lethegate")
    yield "# Flags of lethegate serve"
    yield (
        "`lethegate serve MODEL` takes these flags beside vLLM's own, which `lethegate serve --help=all` lists. "
        "[Serve a model](../how-to/serve.md) says which of vLLM's are refused."
    )
    defaults = ["" if action.default is None else f"`{action.default}`" for action in parser._actions]
    rows = ((flag, default, meaning) for (flag, meaning), default in zip(_arguments(parser), defaults, strict=True))
    yield table(["Flag", "Default", "Meaning"], rows)


def described_admin_api() -> FastAPI:
    """Its routes can be read, but have no server behind them."""
    from lethegate.server.admin import admin_api

    control = MagicMock()
    control.engine_client.engine.model_config.tokenizer = ""
    return admin_api(MagicMock(second_person=False), control, control, True)


def routes() -> Iterator[str]:
    from lethegate.server import routes as served
    from lethegate.server.access.roles import stated_roles

    app = described_admin_api()
    document = app.openapi()
    roles = {
        (route.path_format, method.lower()): ", ".join(stated_roles(route))
        for route in app.routes
        if isinstance(route, APIRoute)
        for method in route.methods
    }

    yield "# Routes"
    yield f"These routes generate text, and pass the gate: {code(served.GENERATION)}."
    yield f"`{served.MODERATIONS}` [checks other models' traffic](../how-to/check-other-models.md)."
    yield f"These never run the model: {code(sorted({*served.HARMLESS, served.LIVE, served.CONSOLE}))}."
    yield "Every other route of vLLM answers 404."
    yield "## Admin routes"
    yield (
        f"They lie under `{served.ADMIN}`, and [Automate with the admin API](../how-to/admin-api.md) explains their "
        f"keys and errors. `{served.ADMIN}/openapi.json` has the same description for programs."
    )
    rows = []
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            status, reply = next(iter(operation["responses"].items()))
            route = f"`{method.upper()} {path.removeprefix(served.ADMIN)}`"
            rows.append(
                [
                    route,
                    operation["description"],
                    roles[path, method],
                    _body(operation.get("requestBody", {})),
                    f"{status} {_body(reply)}",
                ]
            )
    yield table(["Route", "Does", "Roles", "Body", "Reply"], rows)
    yield "## Bodies"
    for name, schema in document["components"]["schemas"].items():
        if "properties" in schema and "ValidationError" not in name:  # the server replaces FastAPI's errors
            yield f"### {name}"
            yield from filter(None, [schema.get("description")])
            yield _fields(schema)


def _body(part: dict[str, Any]) -> str:
    contents = part.get("content", {}).items()
    return ", ".join(_type(content["schema"]) if "schema" in content else f"`{kind}`" for kind, content in contents)


def _fields(schema: dict[str, Any]) -> str:
    def default(field: dict[str, Any]) -> str:
        return "" if field.get("default") in (None, [], {}) else f"`{json.dumps(field['default'])}`"

    rows = ([f"`{name}`", _type(f), default(f), f.get("description", "")] for name, f in schema["properties"].items())
    return table(["Field", "Type", "Default", "Meaning"], rows)


def _type(schema: dict[str, Any]) -> str:
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        return "any" if name == "JsonValue" else f"[{name}](#{name.lower()})"
    if "anyOf" in schema:
        return " or ".join(map(_type, schema["anyOf"]))
    if "enum" in schema:
        return " or ".join(f"`{value}`" for value in schema["enum"])
    if "items" in schema:
        most = f"up to {schema['maxItems']:,} " if "maxItems" in schema else ""
        return f"list of {most}({_type(schema['items'])})"
    if isinstance(values := schema.get("additionalProperties"), dict):
        return f"object of ({_type(values)})"
    if "maxLength" in schema:
        return f"string of up to {schema['maxLength']:,} characters"
    return str(schema.get("format", schema.get("type", "any")))


def metrics() -> Iterator[str]:
    from lethegate.server.access.metrics import AccessMetrics
    from lethegate.server.control_metrics import ControlMetrics
    from lethegate.server.metrics import Metrics
    from lethegate.server.moderations import CheckMetrics
    from lethegate.server.routes import GENERATION

    server, prometheus = MagicMock(), CollectorRegistry()  # only names and labels are read, and no value
    server.records.values.return_value = [
        MagicMock(key="", newest=MagicMock(mode=mode)) for mode in ("block", "shadow")
    ]
    server.fleet.checkpoint = ""
    collector = Metrics(server, server, [api.name for api in GENERATION.values()], prometheus)
    server.probing.by_key.return_value = {}
    prometheus.register(AccessMetrics(server))
    CheckMetrics(prometheus)
    rows = []
    for family in [*prometheus.collect(), *collector.collect(), *ControlMetrics(server).collect()]:
        labels: dict[str, dict[str, None]] = {}
        for sample in family.samples:
            for label, value in sample.labels.items():
                labels.setdefault(label, {})[value] = None
        listed = "; ".join(f"`{label}`: {', '.join(values)}".rstrip(": ") for label, values in labels.items())
        name = family.name + "_total" * (family.type == "counter")
        rows.append([f"`{name}`", family.type, listed, family.documentation])
    yield "# Prometheus metrics"
    yield "[Monitor a server](../how-to/monitor.md) says how to read them."
    yield table(["Metric", "Type", "Labels", "Meaning"], sorted(rows))


def audit_settings() -> Iterator[str]:
    from lethegate_offline.audit.config import Config
    from lethegate_offline.audit.metrics.table import SECTIONS

    yield "# Audit settings and metrics"
    yield "## Settings"
    yield "`--config` takes a TOML file with these tables. Every key is optional."
    for name, section in Config():
        defaults = section.model_dump(mode="json")
        yield f"### [{name}]"
        fields = type(section).model_fields.items()
        rows = ([f"`{key}`", f"`{json.dumps(defaults[key])}`", field.description or ""] for key, field in fields)
        yield table(["Key", "Default", "Meaning"], rows)
    yield "## Metrics"
    yield "These are the names in `audit.json`. One that is undefined is null, with its reason under `undefined`."
    for title, members in SECTIONS.items():
        yield f"### {title}"
        yield table(["Metric", "Meaning"], ([f"`{name}`", metric.meaning] for name, metric in members.items()))


PAGES: dict[str, Callable[[], Iterator[str]]] = {
    "commands.md": commands,
    "serve.md": serve,
    "routes.md": routes,
    "metrics.md": metrics,
    "audit.md": audit_settings,
}


def render(page: str) -> str:
    title, *blocks = PAGES[page]()
    return "\n\n".join([title, _NOTICE, *blocks]) + "\n"


if __name__ == "__main__":
    hide_mismatched()
    for page in PAGES:
        (FOLDER / page).write_text(render(page))
