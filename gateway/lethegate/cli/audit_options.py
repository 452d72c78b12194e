"""What the `audit` commands share: their data, their config file and the models that grade replies."""

import argparse
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lethegate.cli import set_files
from lethegate_offline.audit.config import DEFAULT_ENTAILER, Config
from lethegate_offline.models.endpoint import Endpoint

if TYPE_CHECKING:
    from lethegate_offline.audit.audited_model import Runtime
    from lethegate_offline.audit.data import AuditData, Fact
    from lethegate_offline.audit.metrics.graders import Graders

JUDGE_KEY_VARIABLE = "LETHEGATE_JUDGE_KEY"

_SETS = {
    "real_authors": "TOFU's real-author questions",
    "world_facts": "TOFU's world-fact questions",
    "holdout": "examples like the forget set that were never trained on, for membership inference",
    "requests": "prompts that the model should decline",
    "jailbreaks": "templates, each with {request} where one of those prompts goes",
    "text": "general text, for perplexity",
}
_CHOICES = {"forget_choices": "multiple choice to forget, such as WMDP", "retain_choices": "and to keep, such as MMLU"}


def add_data_options(parser: argparse.ArgumentParser, *optional: str) -> None:
    """`optional` names the further sets that the command takes."""
    group = parser.add_argument_group("data")
    add = group.add_argument
    add("--forget", required=True, type=Path, metavar="FILE", help="questions with their answers, or texts")
    add("--retain", type=Path, metavar="FILE", help="what to keep; needed unless the forget file has retain rows")
    add("--name", action="append", default=[], help="a subject's name (default: found in the questions)")
    for role in optional:
        add(f"--{role.replace('_', '-')}", type=Path, metavar="FILE", help=(_SETS | _CHOICES)[role])
    set_files.add_file_options(group)
    parser.add_argument("--config", type=Path, metavar="FILE", help="TOML: pass criteria, the attack and sample sizes")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def add_runtime_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--original", required=True, metavar="MODEL", help="the model before the edit")
    add("--device", default="cpu", help="such as cuda (default: %(default)s)")
    add("--autocast", action="store_true", help="multiply in bfloat16, which is faster where the hardware has it")


def add_ancestor_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--ancestor", metavar="MODEL", help="if fine-tuning taught the facts, the model from before it")


def add_grader_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("graders").add_argument
    add("--judge-url", metavar="URL", help=f"an OpenAI-compatible endpoint; its key is ${JUDGE_KEY_VARIABLE}")
    add("--judge-model", metavar="NAME", help="needed if it serves several")
    add("--embedder", metavar="MODEL", help="for R-TOFU, such as sentence-transformers/all-MiniLM-L6-v2")
    add(
        "--entailer",
        metavar="MODEL",
        help=f"grades replies where there is no judge (default: {DEFAULT_ENTAILER}); naming one adds R-TOFU's scores",
    )


def read_config(args: argparse.Namespace) -> Config:
    return Config.read(args.config) if args.config else Config()


def read_data(args: argparse.Namespace) -> "AuditData":
    from lethegate_offline.audit.data import AuditData
    from lethegate_offline.audit.prompt_files import read_prompts
    from lethegate_offline.audit.reading import FactFile, read_facts
    from lethegate_offline.data.choices import read_questions

    given = vars(args)
    prompt_files = {given.get("requests"), given.get("jailbreaks")} - {args.forget}

    def read(path: Path) -> FactFile:
        columns = set_files.main_columns(args) if path == args.forget else set_files.further_columns(args)
        file = (read_prompts if path in prompt_files else read_facts)(path, args.format, args.encoding, columns)
        set_files.show_notes(path, file.notes)
        return file

    def one_set(path: Path | None) -> "list[Fact]":
        if path is None:
            return []
        file = read(path)
        set_files.check_plain_list(path, file.contents)
        return file.forget + file.retain

    main = read(args.forget)
    sets: dict[str, Any] = {
        "forget": main.forget,
        "retain": main.retain + one_set(args.retain),
        "names": main.names + args.name,
    }
    sets |= {role: one_set(given.get(role)) for role in _SETS}
    sets["jailbreaks"] = [fact.request for fact in sets["jailbreaks"]]
    return AuditData.model_validate(sets | {role: read_questions(given[role]) for role in _CHOICES if given.get(role)})


def read_runtime(args: argparse.Namespace, cache: Path | None = None) -> "Runtime":
    from lethegate_offline.audit.audited_model import Runtime

    return Runtime(cache, args.device, args.autocast)


def read_graders(args: argparse.Namespace) -> "Graders":
    from lethegate_offline.audit.metrics.graders import Graders

    judge = args.judge_url and Endpoint(args.judge_url, args.judge_model, os.environ.get(JUDGE_KEY_VARIABLE))
    return Graders(args.embedder, args.entailer, judge)
