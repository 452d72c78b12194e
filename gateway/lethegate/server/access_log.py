"""Keeps ids out of uvicorn's access log. An operator's id may be a person's name, and so may any mistyped path."""

import logging

from lethegate.server import routes

_WITH_IDS = ("detectors", "subjects", "checkpoints", "swaps", "keys", "approvals", "erasures", "leases", "workers")
_PLAIN = (
    *_WITH_IDS,
    "score",
    "false-refusals",
    "policy",
    "traffic",
    "rollback",
    "replicas",
    "history",
    "adapters",
    "decisions",
    "decisions/export",
    "decision-counts",
    "me",
    *("cases", "cases/search", "cases/bulk", "cases/preview"),
)
_SAFE = {
    *routes.GENERATION,
    *routes.HARMLESS,
    routes.MODERATIONS,
    routes.LIVE,
    routes.CONSOLE,
    *(f"{routes.ADMIN}/{p}" for p in _PLAIN),
}
_PREFIXES = [f"{routes.ADMIN}/{collection}/" for collection in _WITH_IDS]


def redact_paths(root_path: str) -> None:
    def redact(record: logging.LogRecord) -> bool:
        if isinstance(record.args, tuple):
            client, method, target, *rest = record.args
            path = str(target).partition("?")[0].removeprefix(root_path)
            hidden = next((f"{prefix}{{id}}" for prefix in _PREFIXES if path.startswith(prefix)), "/{unlisted}")
            record.args = (client, method, path if path in _SAFE else hidden, *rest)
        return True

    logging.getLogger("uvicorn.access").addFilter(redact)
