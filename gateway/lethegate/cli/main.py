"""The `lethegate` command. Nothing imported here may load PyTorch or vLLM: client commands should start at once."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version

from pydantic import ValidationError

from lethegate.cli import (
    audit,
    checkpoint,
    detector,
    edit,
    erase,
    evaluate,
    evidence,
    finetune,
    prepare,
    sae,
    score,
    serve,
    subject,
    traffic,
)
from lethegate.cli.terminal import one_line
from lethegate.client import AdminError
from lethegate.detectors.errors import FitError
from lethegate.torch_addons import hide_mismatched

DEBUG_VARIABLE = "LETHEGATE_DEBUG"


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    try:
        hide_mismatched()
        if arguments[:1] == ["serve"]:  # takes any vLLM flag, so it parses its own
            return serve.run(arguments[1:])
        args = _parser().parse_args(arguments)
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
        print(f"lethegate: error: {one_line(_describe(error))}", file=sys.stderr)
        return 1


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="lethegate", description="Stop a served model from talking about a subject.")
    parser.add_argument("--version", action="version", version=f"lethegate {version('lethegate')}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    online = serve, detector, score, traffic, erase, subject, evidence, checkpoint
    for module in (*online, evaluate, sae, edit, finetune, audit, prepare):
        module.register(commands)
    return parser


def _describe(error: Exception) -> str:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return ": ".join(filter(None, [".".join(map(str, first["loc"])), first["msg"]]))
    if isinstance(error, AdminError | FitError | ValueError | OSError):
        return str(error)
    if isinstance(error, ModuleNotFoundError) and error.name == "vllm":
        return "vLLM is not installed. Install Lethegate with its 'cpu' or 'gpu' extra."
    return f"{type(error).__name__}: {error} (set {DEBUG_VARIABLE}=1 for a traceback)"
