"""The address file and the client configuration, with which HTCondor's own commands and bindings locate the
pool.
"""

import logging
import os

from pyschedd.classad.formats import write_ads
from pyschedd.common.condor_version import CONDOR_VERSION
from pyschedd.common.errors import PyscheddError
from pyschedd.common.pool_directory import PoolDirectory, replace_file
from pyschedd.daemon.frontends.cedar.listener import TcpListener
from pyschedd.daemon.service.schedd import Schedd
from pyschedd.network.addresses import NetworkConfig, format_host_port
from pyschedd.network.served_daemons import list_served_daemons
from pyschedd.settings.condor_platform import format_condor_platform
from pyschedd.settings.settings import Settings

logger = logging.getLogger(__name__)

_HEADER = """\
# For HTCondor's own commands and bindings: where this pool is, and pyschedd's defaults where theirs differ.
# The daemon regenerates this file when it starts and when it is reconfigured.
"""
# Knobs that those programs would otherwise take from HTCondor's defaults.
_SHARED_KNOBS = (
    "LOCAL_DIR",
    "SPOOL",
    "LOG",
    "EXECUTE",
    "UID_DOMAIN",
    "FILESYSTEM_DOMAIN",
    "TRUST_DOMAIN",
    "SEC_PASSWORD_DIRECTORY",
    "SEC_TOKEN_SYSTEM_DIRECTORY",
    "USE_JOBSETS",
)


def write_address_files(pool_directory: PoolDirectory, schedd: Schedd, tcp_listener: TcpListener) -> None:
    """Write the files as world-readable: they contain no secret, and every user of a shared pool needs
    them.
    """
    settings = schedd.settings
    lines = [
        _HEADER,
        *_format_knob_lines(_get_default_knobs(settings, pool_directory)),
        *_build_location_lines(schedd, tcp_listener),
    ]
    try:
        replace_file(
            settings.get_text("SCHEDD_ADDRESS_FILE"),
            f"{tcp_listener.address}\n{CONDOR_VERSION}\n{format_condor_platform(settings)}\n",
            0o644,
        )
        if ad_file := settings.get_text("SCHEDD_DAEMON_AD_FILE"):
            location_ad = schedd.ad_builder.build_location_ad(tcp_listener.address, schedd.clock.now())
            replace_file(ad_file, write_ads([location_ad]), 0o644)
        replace_file(pool_directory.client_config_path, "".join(lines), 0o644)
    except OSError as error:
        raise PyscheddError(f"cannot write {error.filename}: {error.strerror}") from None


def update_address_files(pool_directory: PoolDirectory, schedd: Schedd, tcp_listener: TcpListener) -> None:
    """Rewrite the files after a reconfiguration.

    A failure is logged, and does not undo the reconfiguration.
    """
    try:
        write_address_files(pool_directory, schedd, tcp_listener)
    except PyscheddError as error:
        logger.error("%s", error)


def _get_default_knobs(settings: Settings, pool_directory: PoolDirectory) -> dict[str, str]:
    """Return the defaults unexpanded, so that they reflect later lines and the environment."""
    knobs = {name: settings.get_raw(name) or "" for name in _SHARED_KNOBS}
    knobs["LOCAL_DIR"] = settings.get_text("LOCAL_DIR")
    knobs["BIN"] = settings.get_text("BIN")
    knobs["NETWORK_HOSTNAME"] = settings.get_text("FULL_HOSTNAME")
    knobs["DAEMON_LIST"] = " ".join(list_served_daemons(settings))
    # When run by root, those programs fail without CONDOR_IDS.
    knobs["CONDOR_IDS"] = f"{os.getuid()}.{os.getgid()}"
    # HTCondor's DAGMan would run /usr/bin/condor_rm, and leave its nodes' jobs behind if that is missing.
    knobs["DAGMAN_CONDOR_RM_EXE"] = f"{pool_directory.bin_directory}/condor_rm"
    return {name: value for name, value in knobs.items() if not settings.get_definition(name)}


def _build_location_lines(schedd: Schedd, tcp_listener: TcpListener) -> list[str]:
    settings, name = schedd.settings, schedd.ad_builder.name

    def format_address_file_knobs(*subsystems: str) -> list[str]:
        return _format_knob_lines(
            {
                f"{subsystem}_ADDRESS_FILE": settings.get_text("SCHEDD_ADDRESS_FILE")
                for subsystem in subsystems
            }
        )

    # Every commit triggers a dispatcher cycle, so condor_submit need not send RESCHEDULE.
    lines = ["SUBMIT_SEND_RESCHEDULE = false\n", *format_address_file_knobs("MASTER", "STARTD", "CREDD")]
    schedd_address_lines = format_address_file_knobs("SCHEDD", "SCHEDD_SUPER")
    if NetworkConfig(settings).get_remote_collectors(tcp_listener.port):
        return lines + schedd_address_lines  # Work on this host must not depend on another.
    # A prefixed knob overrides a later line that names this host but not our port.
    prefixes = ("TOOL.", "SUBMIT.", "DAGMAN.") if settings.get_definition("COLLECTOR_HOST") else ("",)
    lines += _format_knob_lines(
        {
            f"{prefix}COLLECTOR_HOST": format_host_port(tcp_listener.host, tcp_listener.port)
            for prefix in prefixes
        }
    )
    if "@" not in name and "." not in name:
        return lines + schedd_address_lines  # Such a name would be parsed as a host name.
    # If it found the schedd by a file, condor_history would look for the history in a file too. Of the
    # other commands, the configuration can tell only condor_submit from it. It tries the file when
    # SCHEDD_HOST is SCHEDD_NAME, and then the collector, as it must under condor_submit_dag.
    submit_condition_lines = [
        "SUBMIT.IS_CONDOR_SUBMIT = true\n",
        "if defined IS_CONDOR_SUBMIT\n",
        f"SCHEDD_NAME = {name}\n",
    ]
    return [*lines, f"SCHEDD_HOST = {name}\n", *submit_condition_lines, *schedd_address_lines, "endif\n"]


def _format_knob_lines(knobs: dict[str, str]) -> list[str]:
    return [f"{name} = {value}\n" for name, value in knobs.items()]
