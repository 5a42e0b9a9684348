"""`pyschedd token`: the tokens with which users and schedds on other hosts reach this pool."""

import os
import time
from argparse import SUPPRESS, Namespace

from pyschedd.cli.pool_options import create_pool_parser, select_pool_directory
from pyschedd.common.constants import SECONDS_PER_UNIT
from pyschedd.common.errors import UsageError
from pyschedd.network.keyring import SCOPE_PREFIX, Keyring, TokenError, parse_identity, parse_levels
from pyschedd.settings.loader import load
from pyschedd.settings.settings import Settings
from pyschedd.tools.stdio import print_hint

_LEVELS = ("READ", "WRITE", "ADMINISTRATOR", "ADVERTISE_SCHEDD")
_USAGE = "token create [OPTIONS] | list | revoke ID..."


def _parse_arguments(argv: list[str]) -> Namespace:
    parser = create_pool_parser(
        _USAGE,
        "Make, list and revoke the tokens with which other hosts reach this pool. It needs the pool's key.",
        "(umask 077; pyschedd token create --lifetime 30d >login1.token)\n"
        "pyschedd token create --identity condor --authz ADVERTISE_SCHEDD",
    )
    parser.add_argument("words", nargs="*", help=SUPPRESS)
    parser.add_argument("--identity", metavar="USER[@DOMAIN]", help="The token's identity (default: you)")
    parser.add_argument(
        "--lifetime", metavar="TIME", help="Its lifetime: seconds, or 12h or 30d (default: until revoked)"
    )
    parser.add_repeatable_option("--authz", "LEVEL", f"Limit it to one of {', '.join(_LEVELS)}")
    return parser.parse_arguments(argv)


def main(argv: list[str]) -> int:
    arguments = _parse_arguments(argv)
    action, *words = arguments.words or [""]
    has_token_options = arguments.authz or (arguments.identity, arguments.lifetime) != (None, None)
    directory = select_pool_directory(arguments.dir, os.environ)
    settings = load({**os.environ, "CONDOR_CONFIG": directory.config_path}, "SCHEDD")
    if action == "create" and not words:
        _create_token(settings, arguments)
    elif action == "list" and not words and not has_token_options:
        _list_tokens(Keyring(settings))
    elif action == "revoke" and words and not has_token_options:
        _revoke_tokens(Keyring(settings), words)
    else:
        raise UsageError(f"use pyschedd {_USAGE}")
    return 0


def _create_token(settings: Settings, arguments: Namespace) -> None:
    name = settings.get_text("USERNAME") if arguments.identity is None else arguments.identity
    identity, levels = parse_identity(name, settings), parse_levels(arguments.authz)
    lifetime = None if arguments.lifetime is None else _parse_lifetime(arguments.lifetime.strip())
    print(Keyring(settings).issue_token(identity, levels, time.time(), lifetime).serialize())
    print_hint(
        f"It is a password for {identity}. On other hosts, keep it in ~/.condor/tokens.d, with mode 600."
    )


def _parse_lifetime(text: str) -> int:
    unit = text[-1:].lower()
    number = text[:-1].strip() if unit in SECONDS_PER_UNIT else text
    if not (number.isdecimal() and len(number) < 11 and int(number)):
        raise UsageError(f"--lifetime takes seconds, or a time such as 12h or 30d, not '{text}'")
    return int(number) * SECONDS_PER_UNIT.get(unit, 1)


def _list_tokens(keyring: Keyring) -> None:
    rows = [("ID", "IDENTITY", "ISSUED", "EXPIRES", "STATE", "LIMITS")]
    for claims in keyring.list_issued_tokens():
        state = keyring.get_rejection_reason(claims, time.time()) or "good"
        limits = claims.get("scope", "none").replace(SCOPE_PREFIX, "").replace(" ", ",")
        rows.append(
            (
                claims["jti"],
                claims["sub"],
                _format_date(claims["iat"]),
                _format_date(claims.get("exp")),
                state,
                limits,
            )
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def _format_date(seconds: float | None) -> str:
    return "never" if seconds is None else time.strftime("%Y-%m-%dT%H:%M", time.localtime(seconds))


def _revoke_tokens(keyring: Keyring, ids: list[str]) -> None:
    """Revoke the tokens whose ids start with `ids`.

    A full id need not be recorded here: another pool with the same key may have issued it.
    """
    issued_ids = [claims["jti"] for claims in keyring.list_issued_tokens()]
    selected_ids = []
    for prefix in map(str.lower, ids):
        is_full_id = len(prefix) == 32 and prefix.isalnum()
        matches = (
            [prefix]
            if is_full_id
            else [issued_id for issued_id in issued_ids if prefix and issued_id.startswith(prefix)]
        )
        if len(matches) != 1:
            raise TokenError(f"{len(matches) or 'no'} tokens have an id that starts with '{prefix}'")
        selected_ids += matches
    for token_id in selected_ids:
        keyring.revoke_token(token_id)
        print(f"Revoked the token {token_id}.")
