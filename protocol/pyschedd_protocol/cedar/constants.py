"""CEDAR command numbers, status codes and authentication methods."""

from struct import Struct
from typing import NamedTuple

PACKET_HEADER = Struct(">BI")  # the end-of-message flag, and the length of the body

# Every connection starts with this command and an ad that names the actual command.
AUTHENTICATE = 60010
CCB_REQUEST, CCB_REVERSE_CONNECT = 68, 69
# A pyschedd extension: each subsequent message carries bytes of the native protocol.
NATIVE = 79001

RESCHEDULE = 421
SECURITY_QUERY = 60040  # asks whether another command would be authorized
NO_OP = 60011
# The no-op command that condor_ping sends for each level
PING_COMMANDS = {
    "ALLOW": NO_OP,
    "READ": 60020,
    "WRITE": 60021,
    "NEGOTIATOR": 60022,
    "ADMINISTRATOR": 60023,
    "OWNER": 60024,
    "CONFIG": 60025,
    "DAEMON": 60026,
    "ADVERTISE_STARTD": 60027,
    "ADVERTISE_SCHEDD": 60028,
    "ADVERTISE_MASTER": 60029,
}


class CollectorAdType(NamedTuple):
    """A type of ad: its MyType, the keyword in its commands' names, their numbers, and an update's level."""

    my_type: str
    keyword: str
    update: int
    query: int
    invalidate: int
    level: str = "DAEMON"

    @property
    def command_names(self) -> tuple[str, str]:
        """The names of the update and of the invalidation."""
        if self.keyword == "GENERIC":
            return "UPDATE_AD_GENERIC", "INVALIDATE_ADS_GENERIC"
        return f"UPDATE_{self.keyword}_AD", f"INVALIDATE_{self.keyword}_ADS"


COLLECTOR_AD_TYPES = {
    "slot": CollectorAdType("Machine", "STARTD", 0, 5, 13, "ADVERTISE_STARTD"),
    "schedd": CollectorAdType("Scheduler", "SCHEDD", 1, 6, 14, "ADVERTISE_SCHEDD"),
    "master": CollectorAdType("DaemonMaster", "MASTER", 2, 7, 15, "ADVERTISE_MASTER"),
    "submitter": CollectorAdType("Submitter", "SUBMITTOR", 11, 12, 18, "ADVERTISE_SCHEDD"),
    "collector": CollectorAdType("Collector", "COLLECTOR", 19, 20, 21),
    "negotiator": CollectorAdType("Negotiator", "NEGOTIATOR", 49, 50, 51, "NEGOTIATOR"),
    "accounting": CollectorAdType("Accounting", "ACCOUNTING", 77, 78, 79, "NEGOTIATOR"),
    "license": CollectorAdType("License", "LICENSE", 42, 43, 44),
    "storage": CollectorAdType("Storage", "STORAGE", 45, 46, 47),
    "had": CollectorAdType("HAD", "HAD", 55, 56, 57),
    "grid": CollectorAdType("Grid", "GRID", 70, 71, 72),
    "generic": CollectorAdType("Generic", "GENERIC", 58, 74, 59),
}
UPDATE = {name: ad_type.update for name, ad_type in COLLECTOR_AD_TYPES.items()}
QUERY = {name: ad_type.query for name, ad_type in COLLECTOR_AD_TYPES.items()}
INVALIDATE = {name: ad_type.invalidate for name, ad_type in COLLECTOR_AD_TYPES.items()}
QUERY_ANY = 48

# Status of an authentication step
AUTH_OK, AUTH_FAILED = 0, -1

# Authentication methods, as bit flags
FS = 4
TOKEN = 2048
_METHODS = {"FS": FS, "TOKEN": TOKEN, "TOKENS": TOKEN, "IDTOKEN": TOKEN, "IDTOKENS": TOKEN}


def parse_auth_methods(names: str) -> int:
    """Return the bit mask of the supported methods in `names`, such as "FS, KERBEROS, TOKEN"."""
    return sum({_METHODS.get(name, 0) for name in names.upper().replace(",", " ").split()})
