"""condor_advertise."""

import os
import sys

from pyschedd.classad.cells import to_lowercase_keys
from pyschedd.classad.formats import read_ads
from pyschedd.classad.wire import ad_to_lines
from pyschedd.common.errors import NoDaemonError, PyscheddError, RefusedError, UsageError
from pyschedd.common.options import Command, Option, get_option_values
from pyschedd.network.addresses import Address
from pyschedd.network.cedar_client import start_command
from pyschedd.settings.loader import load
from pyschedd.tools import version
from pyschedd.tools.connection import get_schedd_locator
from pyschedd.tools.output.input_files import read_text
from pyschedd_protocol.ad_frame import Ad
from pyschedd_protocol.cedar.constants import COLLECTOR_AD_TYPES, NO_OP

COMMAND = Command(
    "condor_advertise [OPTIONS] [COMMAND [FILE]]",
    "Send the ad in FILE, or on standard input, to the collector.\n"
    "COMMAND is one such as UPDATE_AD_GENERIC or INVALIDATE_ADS_GENERIC. By default MyType selects it.",
    [
        Option("p|ool", "HOST[:PORT]", "Send it to that collector"),
        Option("m|ultiple", help="Send several ads, which blank lines separate"),
        Option("t|cp"),
        Option("u|dp", unsupported_reason="ads are sent over TCP"),
        Option("d|ebug"),
        Option("v|ersion", help="Print the version"),
    ],
    "condor_advertise UPDATE_AD_GENERIC license.ad\ncondor_status -subsystem License -long",
)

_NUMBERS_BY_NAME = {
    name: number
    for ad_type in COLLECTOR_AD_TYPES.values()
    for name, number in zip(ad_type.command_names, (ad_type.update, ad_type.invalidate), strict=True)
}


def main(argv: list[str]) -> int:
    parsed_options = list(COMMAND.parse_arguments(argv))
    flags, words = {option.name for option in parsed_options}, get_option_values(parsed_options)
    if "version" in flags:
        return version.main([])
    if words[2:]:
        raise UsageError(f"Extra argument: {words[2]}")
    command_name, path = (words[0].upper() if words else ""), (words[1] if words[1:] else "-")
    if words and command_name not in _NUMBERS_BY_NAME:
        raise UsageError(f"Unknown command name {words[0]}; there are {', '.join(_NUMBERS_BY_NAME)}")
    ads = _read_ads(path, "multiple" in flags)
    command_name = command_name or _select_command(ads[0])
    if command_name.startswith("UPDATE") and not all("name" in to_lowercase_keys(ad) for ad in ads):
        raise PyscheddError("every ad needs a Name")
    status = 0
    for collector in get_schedd_locator(parsed_options).get_collector_addresses():
        try:
            _send_ads(collector, _NUMBERS_BY_NAME[command_name], ads)
        except (NoDaemonError, RefusedError) as error:
            print(f"failed to send classad to {collector}: {error}", file=sys.stderr)
            status = 1
        else:
            print(f"Sent {len(ads)} of {len(ads)} ad{'s' * (len(ads) > 1)} to {collector.host}.")
    return status


def _read_ads(path: str, allows_multiple: bool) -> list[Ad]:
    source = "(stdin)" if path == "-" else path
    ads = read_ads(read_text(path), None, source)
    if not ads:
        raise UsageError(f"{source} is empty", f"{source} is empty")
    # As in HTCondor, blank lines separate ads only with -multiple.
    return ads if allows_multiple else [{name: cell for ad in ads for name, cell in ad.items()}]


def _select_command(ad: Ad) -> str:
    if not (my_type := to_lowercase_keys(ad).get("mytype")):
        raise UsageError("the ad has no MyType", "MyType not set in ad, aborting.")
    name = f"UPDATE_{my_type!s}_AD".upper()
    return name if name in _NUMBERS_BY_NAME else "UPDATE_AD_GENERIC"


def _send_ads(collector: Address, command: int, ads: list[Ad]) -> None:
    with start_command(collector, command, load(os.environ)) as connection:
        default_address = f"<{connection.socket.getsockname()[0]}:0>"
        for index, ad in enumerate(ads):
            address = {} if "myaddress" in to_lowercase_keys(ad) else {"MyAddress": default_address}
            connection.send(*[command] * (index > 0), ad_to_lines({**ad, **address}))
        connection.send(NO_OP)
        if reason := connection.wait_for_close():
            raise RefusedError("invalid", reason)
