"""The `lethegate` command. It imports only the chosen command's module, so that client commands start at once."""

import argparse
import os
import sys
from collections.abc import Collection, Sequence
from importlib import import_module
from importlib.metadata import version

from lethegate.cli.parser import CommandParser
from lethegate.torch_addons import hide_mismatched

DEBUG_VARIABLE = "LETHEGATE_DEBUG"

# Each command's module in this package, and its help. A module may load PyTorch or vLLM only as its command runs.
COMMANDS = {
    "serve": ("serve", "serve a model on vLLM behind the gate"),
    "detector": ("detector", "register and manage the subjects that a server refuses"),
    "team": ("team", "see the teams in the policy, and set a team's own choice"),
    "score": ("score", "say whether a text would be refused, and why"),
    "decision": ("decision", "say why a request was refused, and export such records"),
    "traffic": ("traffic", "calibrate the thresholds on a sample of your own requests"),
    "guardrail": ("guardrail", "print the guardrail with which LiteLLM has other models' traffic checked"),
    "erase": ("erase", "block a subject, edit it out of the weights, audit the result and swap it in"),
    "erasure": ("erasure", "queue erasures for a worker, and follow, review, approve or cancel them"),
    "worker": ("worker", "carry out the erasures that are queued on a server"),
    "subject": ("subject", "follow subjects from blocked to erased, and purge their examples"),
    "evidence": ("evidence", "show what was done about a subject, for counsel"),
    "checkpoint": ("checkpoint", "change the weights of a running server"),
    "replica": ("replica", "see the servers that share a database"),
    "key": ("key", "make, list and revoke the keys of callers and staff"),
    "approval": ("approval", "approve or decline changes that need a second person"),
    "eval": ("evaluate", "measure the gate"),
    "sae": ("sae", "train a sparse autoencoder for a model"),
    "edit": ("edit", "remove a forget set from a model's weights"),
    "finetune": ("finetune", "teach a model a data set, for reference models and relearning"),
    "audit": ("audit", "measure how deep the forgetting went"),
    "prepare": ("prepare", "rewrite a training corpus so that it is easier to unlearn later"),
}


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    try:
        hide_mismatched()
        # httpx would load its own command line, with Click and Pygments: a sixth of a client command's time.
        sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
        if arguments[:1] == ["serve"]:  # takes any vLLM flag, so it parses its own
            return import_module("lethegate.cli.serve").run(arguments[1:])
        args = parse(arguments)
        status: int = args.run(args)
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains again as it exits
        return 141
    except Exception as error:
        if os.environ.get(DEBUG_VARIABLE):
            raise
        from lethegate.cli.terminal import one_line

        print(f"lethegate: error: {one_line(_describe(error))}", file=sys.stderr)
        return 1


def parse(arguments: list[str]) -> argparse.Namespace:
    """Any command but `serve`. The result's `run` takes the result, and gives the exit status."""
    if arguments[:1] == ["audit"]:
        return import_module("lethegate.cli.audit").parse(arguments[1:])
    return build_parser(arguments[:1]).parse_args(arguments)


def build_parser(chosen: Collection[str] = COMMANDS) -> argparse.ArgumentParser:
    """Lists every command, and has the arguments of the `chosen` ones. `audit` has more in its `SUBCOMMANDS`."""
    parser = CommandParser(prog="lethegate", description="Stop a served model from talking about a subject.")
    parser.add_argument("--version", action="version", version=f"lethegate {version('lethegate')}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, (module, about) in COMMANDS.items():
        command = commands.add_parser(name, help=about)
        if name in chosen and name != "serve":
            import_module(f"lethegate.cli.{module}").add_arguments(command)
    return parser


def _describe(error: Exception) -> str:
    from pydantic import ValidationError

    from lethegate.client import AdminError
    from lethegate.detectors.errors import FitError

    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return ": ".join(filter(None, [".".join(map(str, first["loc"])), first["msg"]]))
    if isinstance(error, AdminError | FitError | ValueError | OSError):
        return str(error)
    if isinstance(error, ModuleNotFoundError) and error.name == "vllm":
        return "vLLM is not installed. Install Lethegate with its 'cpu' or 'gpu' extra."
    return f"{type(error).__name__}: {error} (set {DEBUG_VARIABLE}=1 for a traceback)"
