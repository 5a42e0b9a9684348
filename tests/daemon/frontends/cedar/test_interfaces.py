import pytest

from pyschedd.network.addresses import NetworkConfig
from pyschedd.network.interfaces import select_address
from pyschedd.settings.loader import from_text

ADDRESSES = {"lo": "127.0.0.1", "eth0": "10.0.0.5", "eth1": "10.1.0.5"}


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [(["ETH1"], "10.1.0.5"), (["10.1.*"], "10.1.0.5"), (["lo", "eth*"], "10.0.0.5"), (["wlan*"], None)],
)
def test_names_and_patterns_select_an_address(patterns, expected):
    assert select_address(patterns, ADDRESSES) == expected


def test_a_pattern_matches_the_loopback_interface():
    assert NetworkConfig(from_text("NETWORK_INTERFACE = 127.0.*")).interface == "127.0.0.1"
