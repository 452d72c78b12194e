"""The flags of `lethegate serve` for keys, sign-in and fair use."""

import argparse
import os
from collections.abc import Callable
from typing import Any, get_args

from lethegate.formats.access import Role
from lethegate.server.access.oidc import OidcSettings, is_protected
from lethegate.vllm_backend.frontend import flags

CLIENT_SECRET_VARIABLE = "LETHEGATE_OIDC_CLIENT_SECRET"


def add_access_flags(add: Callable[..., Any], within: Callable[[Any, float, float], Any]) -> None:
    add("--require-key", action="store_true", help="Inference needs a key or a token even without --api-key.")
    add("--second-person", action="store_true", help="Unblocking, deleting, overriding and new keys need an approval.")
    add(
        "--admin-port",
        type=within(int, 1, 65_535),
        help="Serve the admin API, the console and /metrics on this port, and not on --port.",
    )
    add("--admin-host", help="The address on which --admin-port listens. Default: --host.")
    add("--oidc-issuer", metavar="URL", help="Accept tokens from this OpenID Connect provider.")
    add("--oidc-client-id", metavar="ID", help=f"The console's client. Set {CLIENT_SECRET_VARIABLE} if it has one.")
    add("--oidc-audience", help="Also accept tokens for this audience, such as a program's access tokens.")
    add(
        "--oidc-role",
        type=_role_of_group,
        action="append",
        metavar="GROUP=ROLE",
        help="Give a role to those who have GROUP in their roles claim; may be repeated.",
    )
    add("--oidc-roles-claim", default=OidcSettings.roles_claim, help="A dot reaches into a nested claim.")
    add("--oidc-name-claim", default=OidcSettings.name_claim, help="What the history calls a person; else their sub.")
    add("--oidc-team-claim", help="The claim that names a caller's team.")
    add("--oidc-scopes", default=OidcSettings.scopes, help="What the console asks the provider for.")
    add("--max-messages", type=within(int, 1, 10**6), default=2_048, help="A request with more gets HTTP 400.")
    add("--max-choices", type=within(int, 1, 2**14), default=16, help="The most that n times the prompts may be.")
    add(
        "--body-deadline",
        type=within(float, 0.1, 3_600),
        default=30,
        help="Seconds in which a request's body must arrive. The admin API allows ten times as many.",
    )
    add(
        "--max-running-per-key",
        type=within(int, 1, 10**6),
        help="Choices that one of several keys may have in the engine. Default: half of --max-num-seqs; 16 on a CPU.",
    )
    add("--requests-per-minute", type=within(int, 1, 10**8), help="The limit of each caller that has none of its own.")
    add(
        "--probing-refusals",
        type=within(int, 0, 10**6),
        default=10,
        help="Slow a caller after this many differently worded refusals in ten minutes. 0 never does.",
    )


def check_access_flags(args: argparse.Namespace) -> str | None:
    """What is wrong with them."""
    needed = args.oidc_issuer, args.oidc_client_id, args.oidc_role
    if any(needed) and not all(needed):
        return "sign-in needs --oidc-issuer, --oidc-client-id and at least one --oidc-role"
    if args.oidc_issuer and not is_protected(args.oidc_issuer):
        return "--oidc-issuer must start with https://, unless it is on this machine"
    if args.admin_host and not args.admin_port:
        return "--admin-host needs --admin-port"
    return "--admin-port must differ from --port" if args.admin_port == args.port else None


def oidc_settings(args: argparse.Namespace) -> OidcSettings | None:
    if not args.oidc_issuer:
        return None
    roles: dict[str, tuple[Role, ...]] = {}
    for group, role in args.oidc_role:
        roles[group] = (*roles.get(group, ()), role)
    return OidcSettings(
        args.oidc_issuer,
        args.oidc_client_id,
        roles,
        args.oidc_audience,
        args.oidc_roles_claim,
        args.oidc_name_claim,
        args.oidc_team_claim,
        args.oidc_scopes,
        os.environ.get(CLIENT_SECRET_VARIABLE) or None,
    )


def inference_keys(args: argparse.Namespace) -> list[str]:
    """In the order given, by which records number them."""
    return sorted(flags.inference_keys(args), key=lambda key: args.api_key.index(key) if args.api_key else 0)


def without_vllm_keys(args: argparse.Namespace) -> argparse.Namespace:
    """vLLM's own check knows neither stored keys nor x-api-key. An empty list would send it to VLLM_API_KEY."""
    return argparse.Namespace(**vars(args) | {"api_key": [""]})


def _role_of_group(text: str) -> tuple[str, str]:
    group, _, role = text.rpartition("=")
    if not group or role not in get_args(Role):
        raise argparse.ArgumentTypeError(f"must be GROUP=ROLE, with one of {', '.join(get_args(Role))}")
    return group, role
