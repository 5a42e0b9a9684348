"""Built-in macros that describe the host and the process, each computed on demand."""

import os
import pwd
from collections.abc import Callable

from pyschedd.common.condor_version import CONDOR_RELEASE
from pyschedd.settings.interfaces import KnobReader
from pyschedd.settings.macro_syntax import escape_macros

_ARCHITECTURES = {"x86_64": "X86_64", "i386": "INTEL", "i686": "INTEL"}
# os-release's ID -> HTCondor's OpSysName
_DISTRIBUTIONS = {
    "almalinux": "AlmaLinux",
    "amzn": "AmazonLinux",
    "centos": "CentOS",
    "debian": "Debian",
    "fedora": "Fedora",
    "opensuse-leap": "openSUSE",
    "rhel": "RedHat",
    "rocky": "Rocky",
    "ubuntu": "Ubuntu",
}
_os_release: dict[str, str] = {}


def _get_full_hostname(settings: KnobReader) -> str:
    """Return the full host name without querying DNS, which could delay every command by seconds."""
    name = settings.get_text("NETWORK_HOSTNAME") or os.uname().nodename
    domain = settings.get_text("DEFAULT_DOMAIN_NAME").lstrip(".")
    return f"{name}.{domain}" if domain and "." not in name else name


def _get_user_name(_: KnobReader) -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return str(os.getuid())


def _get_condor_home(_: KnobReader) -> str:
    home = os.path.expanduser("~condor")
    return "" if home.startswith("~") else home


def _read_lines(path: str) -> list[str]:
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read().splitlines()
    except OSError:
        return []


def _get_os_release_field(field: str) -> str:
    if not _os_release:  # Cached: a long-lived client reads it for each submission.
        _os_release.update(line.partition("=")[::2] for line in _read_lines("/etc/os-release"))
    return _os_release.get(field, "").strip("\"'")


def _get_distribution(_: KnobReader) -> str:
    return _DISTRIBUTIONS.get(_get_os_release_field("ID"), "LINUX")


def _get_os_version_part(index: int) -> int:
    field = [*_get_os_release_field("VERSION_ID").split("."), ""][index]
    return int(field) if field.isdecimal() else 0


def _count_logical_cpus(_: KnobReader) -> str:
    return str(len(os.sched_getaffinity(0)))


def _count_physical_cpus(_: KnobReader) -> str:
    path = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    return str(len({"".join(_read_lines(path.format(cpu))) or cpu for cpu in os.sched_getaffinity(0)}))


def _count_cpus(settings: KnobReader) -> str:
    return (
        _count_logical_cpus(settings)
        if settings.get_boolean("COUNT_HYPERTHREAD_CPUS")
        else _count_physical_cpus(settings)
    )


def _get_cpu_limit(settings: KnobReader) -> str:
    """Return the CPU count, capped by the allocation of an enclosing batch job."""
    environ = settings.configuration.environ
    limits = [environ.get(name, "") for name in ("OMP_THREAD_LIMIT", "SLURM_CPUS_ON_NODE")]
    valid_limits = [int(limit) for limit in limits if limit.isdecimal() and int(limit)]
    return str(min(int(_count_cpus(settings)), *valid_limits)) if valid_limits else "$(DETECTED_CPUS)"


def _make_subsystem_detector(name: str) -> Callable[[KnobReader], str]:
    return lambda settings: str(name in settings.roles).lower()


# By lower-case name
DETECTORS: dict[str, Callable[[KnobReader], str]] = {
    "full_hostname": _get_full_hostname,
    "hostname": lambda settings: _get_full_hostname(settings).partition(".")[0],
    "ip_address": lambda _: "127.0.0.1",
    "ipv4_address": lambda _: "127.0.0.1",
    "ip_address_is_ipv6": lambda _: "false",
    "username": _get_user_name,
    "tilde": _get_condor_home,
    "real_uid": lambda _: str(os.getuid()),
    "real_gid": lambda _: str(os.getgid()),
    "pid": lambda _: str(os.getpid()),
    "ppid": lambda _: str(os.getppid()),
    "condorisadmin": lambda _: str(os.geteuid() == 0).lower(),
    "config_root": lambda settings: escape_macros(settings.configuration.directory),
    "subsystem": lambda settings: settings.subsystem,
    "localname": lambda settings: settings.local_name or settings.subsystem,
    "condor_version": lambda _: ".".join(map(str, CONDOR_RELEASE)),
    "arch": lambda _: _ARCHITECTURES.get(os.uname().machine, os.uname().machine),
    "uname_arch": lambda _: os.uname().machine,
    "uname_opsys": lambda _: os.uname().sysname,
    "opsys": lambda _: "LINUX",
    "opsyslegacy": lambda _: "LINUX",
    "opsysname": _get_distribution,
    "opsysshortname": _get_distribution,
    "opsyslongname": lambda _: _get_os_release_field("PRETTY_NAME"),
    "opsysmajorver": lambda _: str(_get_os_version_part(0)),
    "opsysver": lambda _: str(_get_os_version_part(0) * 100 + _get_os_version_part(1)),
    "opsysandver": lambda settings: f"{_get_distribution(settings)}{_get_os_version_part(0)}",
    "utsname_sysname": lambda _: os.uname().sysname,
    "utsname_nodename": lambda _: os.uname().nodename,
    "utsname_release": lambda _: os.uname().release,
    "utsname_version": lambda _: os.uname().version,
    "utsname_machine": lambda _: os.uname().machine,
    "iswindows": lambda _: "false",
    "detected_cores": _count_logical_cpus,
    "detected_physical_cpus": _count_physical_cpus,
    "detected_cpus": _count_cpus,
    "detected_cpus_limit": _get_cpu_limit,
    "detected_memory": lambda _: str(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20),
} | {
    f"is{name}": _make_subsystem_detector(name)
    for name in (
        "master",
        "collector",
        "negotiator",
        "schedd",
        "shadow",
        "startd",
        "starter",
        "submit",
        "tool",
    )
}
