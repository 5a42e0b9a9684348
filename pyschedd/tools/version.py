"""condor_version."""

from pyschedd.common.condor_version import CONDOR_VERSION
from pyschedd.common.errors import UsageError
from pyschedd.common.options import Command, Option
from pyschedd.settings.condor_platform import format_condor_platform
from pyschedd.settings.loader import from_text

COMMAND = Command(
    "condor_version [-arch] [-opsys]",
    "Print the HTCondor release that pyschedd follows, its own version (in BuildID), and the platform.",
    [Option("a|rch", help="Print only the architecture"), Option("o|psys", help="Print only the system")],
)


def main(argv: list[str]) -> int:
    parsed_options = list(COMMAND.parse_arguments(argv))
    # Use only the defaults: the version must print even when the configuration is invalid.
    default_settings = from_text("", "TOOL")
    parts = {
        "arch": default_settings.get_text("ARCH"),
        "opsys": f"{default_settings.get_text('OPSYSNAME')}_{default_settings.get_text('OPSYSMAJORVER')}",
    }
    for option in parsed_options:
        if not option.name:
            raise UsageError(f"invalid argument: '{option.value}'")
    for name in dict.fromkeys(option.name for option in parsed_options):
        print(parts[name])
    if not parsed_options:
        print(f"{CONDOR_VERSION}\n{format_condor_platform(default_settings)}")
    return 0
