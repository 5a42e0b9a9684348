"""condor_token_create, condor_token_fetch and condor_token_list."""

import json
import os
import sys
import time
from collections.abc import Sequence

from pyschedd.common.errors import RefusedError, UsageError
from pyschedd.common.options import Command, Option, ParsedOption, get_option_values
from pyschedd.network.keyring import (
    KEY_NAME,
    Keyring,
    TokenError,
    get_token_directory,
    list_token_files,
    parse_identity,
    parse_levels,
    read_token_file,
)
from pyschedd.settings.loader import load
from pyschedd.tools.connection import SCHEDD_OPTIONS, connect_to_pool, connect_to_schedd

_TOKEN_OPTIONS = [
    Option("a|uthz", "LEVEL", "Limit the token to this level, such as READ; may be repeated"),
    Option("l|ifetime", "SECONDS", "Let it expire after this time"),
    Option("k|ey", "NAME", "Sign it with this key of SEC_PASSWORD_DIRECTORY"),
    Option("to|ken", "NAME", "Append it to this file of your token directory, instead of printing it"),
    Option("f|ile", "PATH", "Append it to this file, instead of printing it"),
]
CREATE_COMMAND = Command(
    "condor_token_create -identity USER[@DOMAIN] [OPTIONS]",
    "Sign a token for any user. It needs the pool's signing key.",
    [Option("id|entity", "USER[@DOMAIN]", "Whom the token authenticates"), *_TOKEN_OPTIONS, Option("d|ebug")],
)
FETCH_COMMAND = Command(
    "condor_token_fetch [OPTIONS]",
    "Ask the daemon for a token for yourself, with which to reach it from other hosts.",
    [*_TOKEN_OPTIONS, *SCHEDD_OPTIONS, Option("ty|pe", "DAEMON", "With COLLECTOR, ask the pool's collector")],
)
LIST_COMMAND = Command(
    "condor_token_list [OPTIONS]",
    "Print the claims of your tokens, without their signatures.",
    [
        Option("di|r", "DIRECTORY", "Read this directory instead of your token directory"),
        Option("f|ile", "PATH", "Read only this file"),
        Option("d|ebug"),
        *(
            Option(name, unsupported_reason="there are no capability tokens")
            for name in ("c|apability", "p|ool", "n|ame", "t|ype")
        ),
    ],
)


class _TokenOptions:
    def __init__(self, command: Command, argv: list[str]) -> None:
        self.parsed_options = _parse_without_positionals(command, argv)
        options = {option.name: option for option in self.parsed_options}
        self.values = {name: "".join(option.values) for name, option in options.items()}
        self.levels = parse_levels(get_option_values(self.parsed_options, "authz"))
        lifetime = options["lifetime"].parse_integer() if "lifetime" in options else -1
        self.lifetime = min(lifetime, 1 << 62) if lifetime >= 0 else None
        if "/" in self.values.get("token", ""):
            raise UsageError("-token takes a file name without a directory; -file takes a path")

    def write_token(self, token: str) -> None:
        path = self.values.get("file")
        if "token" in self.values:
            os.makedirs(directory := get_token_directory(load(os.environ)), 0o700, exist_ok=True)
            path = os.path.join(directory, self.values["token"])
        if path is None:
            print(token)
            return
        with open(os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600), "a+b") as file:
            os.fchmod(file.fileno(), 0o600)
            file.seek(0)
            separator = "" if file.read()[-1:] in (b"", b"\n") else "\n"
            file.write(f"{separator}{token}\n".encode())


def _parse_without_positionals(command: Command, argv: list[str]) -> Sequence[ParsedOption]:
    parsed_options = list(command.parse_arguments(argv))
    if words := get_option_values(parsed_options):
        raise UsageError(f"unrecognized argument {words[0]}")
    return parsed_options


def create_token(argv: list[str]) -> int:
    options, settings = _TokenOptions(CREATE_COMMAND, argv), load(os.environ, "SCHEDD")
    if "identity" not in options.values:
        raise UsageError("-identity is required")
    identity, key_name = parse_identity(options.values["identity"], settings), options.values.get("key")
    try:
        token = Keyring(settings).issue_token(
            identity, options.levels, time.time(), options.lifetime, key_name or KEY_NAME
        )
    except TokenError as error:
        print(f"Failed to generate a token.\n{error}", file=sys.stderr)
        return 2
    options.write_token(token.serialize())
    return 0


def fetch_token(argv: list[str]) -> int:
    options = _TokenOptions(FETCH_COMMAND, argv)
    daemon = options.values.get("type", "schedd").lower()
    if daemon not in ("schedd", "master", "startd", "collector", "negotiator"):
        raise UsageError(f"there is no daemon called {daemon}")
    connect = connect_to_pool if daemon in ("collector", "negotiator") else connect_to_schedd
    try:
        result = connect(options.parsed_options).request(
            "fetch_token", levels=options.levels, lifetime=options.lifetime, key=options.values.get("key")
        )
    except RefusedError as error:
        print(f"Failed to request a session token: {error}", file=sys.stderr)
        return 1
    options.write_token(result["token"])
    return 0


def list_tokens(argv: list[str]) -> int:
    parsed_options = _parse_without_positionals(LIST_COMMAND, argv)
    paths, directories = get_option_values(parsed_options, "file"), get_option_values(parsed_options, "dir")
    for path in (*paths, *directories):
        os.stat(path)  # Only the default directory may be missing.
    if not paths:
        paths = list_token_files(directories[-1] if directories else get_token_directory(load(os.environ)))
    for path in paths:
        for token in read_token_file(path):
            header, claims = (
                json.dumps(part, separators=(",", ":"), sort_keys=True)
                for part in (token.header, token.claims)
            )
            print(f"Header: {header} Payload: {claims} File: {path}")
    return 0
