"""`lethegate serve`. Its flags include all of vLLM's, so the server parses them itself."""

import argparse


def register(commands: argparse._SubParsersAction) -> None:
    commands.add_parser("serve", help="serve a model on vLLM behind the gate", add_help=False)


def run(argv: list[str]) -> int:
    from lethegate.server.main import serve

    serve(argv)
    return 0
