"""Keeps ids out of uvicorn's access log. An operator's id may be a person's name, and so may any mistyped path."""

import logging

from lethegate.server import routes

_SAFE = {*routes.GENERATION, *routes.HARMLESS, routes.DETECTORS, routes.SCORE}


def redact_paths(root_path: str) -> None:
    def redact(record: logging.LogRecord) -> bool:
        if isinstance(record.args, tuple):
            client, method, target, *rest = record.args
            path = str(target).partition("?")[0].removeprefix(root_path)
            hidden = f"{routes.DETECTORS}/{{id}}" if path.startswith(f"{routes.DETECTORS}/") else "/{unlisted}"
            record.args = (client, method, path if path in _SAFE else hidden, *rest)
        return True

    logging.getLogger("uvicorn.access").addFilter(redact)
