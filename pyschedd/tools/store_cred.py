"""condor_store_cred."""

import sys

from pyschedd.common.errors import UsageError
from pyschedd.common.options import Command, Option, get_option_values
from pyschedd.tools.connection import SCHEDD_OPTIONS, connect_to_schedd

_NO_ISSUER = "a token is passed on as it is stored"

COMMAND = Command(
    "condor_store_cred add-oauth|query-oauth|delete-oauth [OPTIONS]",
    "Manage your OAuth tokens, which jobs request with use_oauth_services.",
    [
        *SCHEDD_OPTIONS,
        Option("s|ervice", "SERVICE", "The token's service. Without it, query or delete every token"),
        Option("H|andle", "HANDLE", "Distinguishes several tokens of one service"),
        Option("i|nput", "FILE", "Read the token from FILE, or with - from standard input"),
        Option("S|copes", unsupported_reason=_NO_ISSUER),
        Option("A|udience", unsupported_reason=_NO_ISSUER),
        Option("u|ser", unsupported_reason="users manage only their own tokens"),
    ],
)


def main(argv: list[str]) -> int:
    options = list(COMMAND.parse_arguments(argv))
    services, handles, paths = (get_option_values(options, name) for name in ("service", "Handle", "input"))
    if handles and not services:
        raise UsageError("-H needs -s SERVICE")
    name, client = "*".join(services[-1:] + handles[-1:]), connect_to_schedd(options)
    match get_option_values(options):
        case ["add-oauth"] if services and paths:
            with open(sys.stdin.fileno() if paths[-1] == "-" else paths[-1], "rb") as file:
                client.request("add_oauth_token", name=name, token=file.read(1 << 20))
            message = "Operation succeeded."
        case ["delete-oauth"]:
            message = client.request("delete_oauth_tokens", name=name)["count"] and "Operation succeeded."
        case ["query-oauth"]:
            times = client.request("list_oauth_tokens", name=name)["times"]
            lines = [f"{file_name} = {time}" for file_name, time in times.items()]
            message = "\n".join(["A credential was stored.", "", "Credential info:", *lines] if lines else [])
        case _:
            raise UsageError("expected add-oauth with -s and -i, query-oauth or delete-oauth")
    print(message or "No credential is stored.")
    return 0 if message else 1
