"""The access policy, on configurations alone."""

import socket
from dataclasses import replace
from ipaddress import ip_address

import pytest

from pyschedd.daemon.assembly import check_settings
from pyschedd.daemon.service.authorization import ALL_LEVELS, USER_LEVELS, AccessPolicy, Peer
from pyschedd.network.access_lists import Host, resolve_address
from pyschedd.settings.errors import ConfigError
from pyschedd.settings.loader import from_text
from pyschedd.settings.template_texts import TEMPLATES
from pyschedd.settings.validation import collect_findings, validate_settings
from pyschedd_protocol.cedar.constants import FS, TOKEN

ADA = Peer(("ada@example.org",), USER_LEVELS, ALL_LEVELS, is_service_account=False)
OWNER = Peer(("bob@example.org",), ALL_LEVELS, ALL_LEVELS, is_service_account=True)
DNS = {"alias.example.org": "192.0.2.7", "login.example.org": "192.0.2.7", "ap.example.org": "192.0.2.1"}
REMOTE_ADA = replace(
    ADA, method=TOKEN, host=Host(frozenset([ip_address("192.0.2.7")]), frozenset(["login.example.org"]))
)


@pytest.fixture(autouse=True)
def fake_dns(monkeypatch):
    def get_address_info(name, *_, **__):
        if name not in DNS:
            raise socket.gaierror
        return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", (DNS[name], 0))]

    monkeypatch.setattr(socket, "getaddrinfo", get_address_info)
    monkeypatch.setattr(socket, "gethostbyaddr", lambda address: ("login.example.org", [], [address]))


def load_settings(text):
    return from_text(f"NETWORK_HOSTNAME = ap.example.org\nUID_DOMAIN = example.org\n{text}")


def get_levels(text, peer=ADA, subsystem="SCHEDD"):
    """The initials of those of READ, WRITE and ADMINISTRATOR that `peer` has."""
    policy = AccessPolicy(load_settings(text))
    levels = ("READ", "WRITE", "ADMINISTRATOR")
    return "".join(level[0] for level in levels if not policy.find_denial(peer, subsystem, level))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "RW"),
        ("DENY_WRITE = ada@*", "R"),
        ("deny_write = eve@*,ADA@Example.Org", "R"),
        ("DENY_WRITE = eve@*", "RW"),
        ("DENY_WRITE = ada@*\nALLOW_WRITE = ada@*\nALLOW_ADMINISTRATOR = ada@*", "RA"),
        ("DENY_READ = ada@*", ""),
        ("DENY_DEFAULT = *", ""),
        ("ALLOW_WRITE = eve@*", "R"),
        ("ALLOW_WRITE =", "RW"),
        ("ALLOW_READ = eve@*", ""),
        ("ALLOW_DEFAULT = eve@*\nALLOW_READ = *", "R"),
        ("ALLOW_READ = eve@*\nALLOW_WRITE = ada@*", "RW"),
        ("ALLOW_DEFAULT = eve@*\nALLOW_ADMINISTRATOR = ada@*", "RWA"),
        ("ALLOW_DEFAULT = eve@*\nALLOW_DAEMON = ada@*", "RW"),
        ("ALLOW_DEFAULT = eve@*\nALLOW_DAEMON = ada@*\nDENY_DAEMON = *", ""),
        ("ALLOW_DEFAULT = eve@*\nALLOW_NEGOTIATOR = ada@*", "R"),
        ("SCHEDD.DENY_WRITE = ada@*", "R"),
        ("DENY_WRITE_SCHEDD = ada@*", "R"),
        ("ALLOW_WRITE = eve@*\nSCHEDD.ALLOW_WRITE = $(ALLOW_WRITE) ada@*", "RW"),
        ("STARTD.DENY_WRITE = *\nDENY_READ_COLLECTOR = *", "RW"),
        ("ALLOW_WRITE = $(FULL_HOSTNAME)", "RW"),
        ("ALLOW_WRITE = 127.0.0.1", "RW"),
        ("ALLOW_WRITE = 192.0.2.*", "RW"),
        ("ALLOW_WRITE = login.example.org", "R"),
        ("SEC_WRITE_AUTHENTICATION_METHODS = IDTOKENS", "R"),
        ("SEC_DEFAULT_AUTHENTICATION_METHODS = IDTOKENS\nSEC_READ_AUTHENTICATION_METHODS = SSL, fs", "R"),
        ("SEC_DEFAULT_AUTHENTICATION_METHODS = CLAIMTOBE", "RW"),
        ("use SECURITY : recommended", "RW"),
        ("use SECURITY : recommended(condor, root@*, ada@*)", "RWA"),
    ],
)
def test_levels_of_a_local_user(text, expected):
    assert get_levels(text) == expected


MATCHING_ENTRIES = """
    * */* *@example.org a*@* ada@*/192.0.2.7 192.0.* 192.0.2.0/24 */192.0.2.0/255.255.255.0 *.example.org
    alias.example.org ada@example.org/LOGIN.*
"""
OTHER_ENTRIES = """
    ada@example.com ad?@* eve@*/* 192.0.3.* 192.0.2.8/29 ::1 2001:db8:* [2001:db8::]/32 *.example.com
    ap.example.org
"""


@pytest.mark.parametrize("entry", (MATCHING_ENTRIES + OTHER_ENTRIES).split())
def test_entry_patterns(entry):
    is_match = entry in MATCHING_ENTRIES.split()
    assert get_levels(f"ALLOW_WRITE = {entry}", REMOTE_ADA) == ("RW" if is_match else "R")
    assert get_levels(f"DENY_WRITE = {entry}", REMOTE_ADA) == ("R" if is_match else "RW")


def test_a_reverse_record_counts_only_if_the_name_resolves_back():
    assert resolve_address(ip_address("192.0.2.7")).names == {"login.example.org"}
    assert not resolve_address(ip_address("192.0.2.8")).names


async def test_a_loopback_client_is_on_this_host_and_others_are_resolved():
    policy = AccessPolicy(load_settings("ALLOW_WRITE = *.example.org"))
    assert "ap.example.org" in (await policy.resolve_host("127.0.0.1", "127.0.0.1")).names
    assert await policy.resolve_host("::ffff:192.0.2.7", "192.0.2.1") == REMOTE_ADA.host


def test_each_subsystem_has_its_own_lists():
    assert get_levels("COLLECTOR.DENY_READ = ada@*", subsystem="COLLECTOR") == ""
    assert get_levels("ALLOW_ADMINISTRATOR_NEGOTIATOR = ada@*", subsystem="NEGOTIATOR") == "RWA"
    for text in (
        "MASTER.DENY_ADMINISTRATOR = *",
        "SCHEDD.DENY_ADMINISTRATOR = *",
        "ALLOW_ADMIN_COMMANDS = false",
    ):
        assert "A" not in get_levels(text, OWNER, "MASTER")


def test_advertising_falls_back_to_the_daemon_level():
    def may_advertise(text):
        return not AccessPolicy(load_settings(text)).find_denial(ADA, "COLLECTOR", "ADVERTISE_SCHEDD")

    assert may_advertise("ALLOW_DAEMON = ada@*")
    assert not may_advertise("ALLOW_DAEMON = ada@*\nALLOW_ADVERTISE_SCHEDD = eve@*")
    assert not may_advertise("ALLOW_WRITE = ada@*")
    assert may_advertise("ALLOW_WRITE = ada@*\nLEGACY_ALLOW_SEMANTICS = true")


def test_the_service_account_is_bound_by_lists_but_counts_as_condor():
    assert get_levels("ALLOW_DEFAULT = condor@*\nDENY_WRITE = condor@*", OWNER) == "RWA"
    assert get_levels("ALLOW_ADMINISTRATOR = eve@*\nDENY_WRITE = bob@*", OWNER) == "R"
    assert get_levels("SEC_DEFAULT_AUTHENTICATION_METHODS = IDTOKENS", OWNER) == "RWA"
    assert get_levels("SEC_DEFAULT_AUTHENTICATION_METHODS = IDTOKENS", replace(OWNER, method=FS)) == ""


@pytest.mark.parametrize("text", ["SEC_WRITE_ENCRYPTION = REQUIRED", "SEC_WRITE_INTEGRITY_SCHEDD = true"])
def test_a_level_that_requires_encryption_is_denied_without_it(text):
    assert get_levels(text, replace(ADA, method=FS, is_encrypted=False)) == "R"
    assert get_levels(text, replace(ADA, method=FS)) == "RW"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("DENY_WRITE = +students", "netgroups"),
        ("DENY_WRITE = root", r"write root@\*"),
        ("DENY_WRITE = ada/*", "has no domain"),
        ("DENY_WRITE = 192.0.2.300", "not a host name"),
        ("COLLECTOR.DENY_READ = <192.0.2.7:9618>", "not a host name"),
        ("ALLOW_WRITE = ada@* # eve@*", "trailing comments"),
        ('DENY_WRITE = "ada@*"', "quotes"),
        ("DENY_WIRTE = ada@*", "did you mean DENY_WRITE"),
        ("ALLOW_ADMIN = ada@*", "did you mean ALLOW_ADMINISTRATOR"),
        ("HOSTDENY_WRITE = *", "did you mean DENY_WRITE"),
        ("SEC_WRITE_AUTHENTICATION_METHODS = KERBEROS", "neither FS nor IDTOKENS"),
        ("SEC_DEFAULT_CRYPTO_METHODS = BLOWFISH", "does not list AES"),
        ("SEC_WRITE_ENCRYPTION = always", "expected REQUIRED"),
        ("SEC_READ_SESSION_DURATION = soon", "seconds"),
        ("DENY_CLIENT = *.example.com", "cannot be enforced"),
        ("ALLOW_CLIENT = condor@*", "cannot be enforced"),
        ("ALLOW_SUBMIT_FROM_KNOWN_USERS_ONLY = true", "cannot be enforced"),
        ('ALLOW_FORCE_RM = Owner == "ada"', "cannot be enforced"),
        ("SINGULARITY_ALLOWED_JOB_ENV_VARS = APPTAINER_BIND", "container runtime"),
        ("SINGULARITY_MOUNT_HOME = true", "SINGULARITY_BIND_EXPR"),
        ('USE_DEFAULT_CONTAINER = Owner == "ada"', "DEFAULT_CONTAINER_IMAGE"),
        ("STARTER.ENABLE_PEEK_JOB = false", "cannot be enforced"),
        ('COLLECTOR_REQUIREMENTS = Machine == "a"', "cannot be enforced"),
    ],
)
def test_a_restriction_that_cannot_be_enforced_is_refused_with_its_line(line, cause):
    settings = load_settings(line)
    with pytest.raises(ConfigError, match=cause) as caught:
        validate_settings(settings), AccessPolicy(settings)
    assert (caught.value.file, caught.value.line) == (settings.get_definition("UID_DOMAIN").file, 3)


def test_a_map_file_is_refused_only_if_it_maps_a_supported_method(tmp_path):
    (path := tmp_path / "map").write_text("SSL /.*/ nobody\n")
    validate_settings(load_settings(f"CERTIFICATE_MAPFILE = {path}"))
    path.write_text("FS eve nobody\n")
    with pytest.raises(ConfigError, match="not mapped"):
        validate_settings(load_settings(f"CERTIFICATE_MAPFILE = {path}"))


@pytest.mark.parametrize(
    "label", [label for label in TEMPLATES if "SECURITY:" in label or "get_htc" in label]
)
def test_each_security_template_leaves_the_pool_usable(label):
    settings = load_settings(f"use {label}")
    check_settings(settings)
    assert [finding for finding in collect_findings(settings) if finding.level != "note"] == []
    owner = replace(OWNER, user_names=(f"{settings.get_text('USERNAME')}@example.org",))
    assert get_levels(f"use {label}", owner, "MASTER") == "RWA"


def test_ordinary_security_settings_give_no_finding():
    text = """
        DENY_WRITERS = eve@*
        DENY_WRITE = $(DENY_WRITERS)
        COLLECTOR.ALLOW_ADVERTISE_SCHEDD = condor@*
        SEC_READ_AUTHENTICATION = OPTIONAL
        SEC_DAEMON_AUTHENTICATION_METHODS = PASSWORD
        ALLOW_CLIENT = *
    """
    assert collect_findings(load_settings(text)) == []
