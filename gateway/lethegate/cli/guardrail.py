"""`lethegate guardrail`: LiteLLM's pins clash with this package's, so its guardrail is one file to copy."""

import argparse
from importlib.resources import files


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=_print)


def _print(args: argparse.Namespace) -> int:
    print(files("lethegate.integrations").joinpath("litellm_guardrail.py").read_text(encoding="utf-8"), end="")
    return 0
