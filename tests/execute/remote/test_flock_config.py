"""The flocking knobs, FlockTo, and the order in which pools are offered jobs. These need no HTCondor."""

import pytest

from pyschedd.common.errors import RefusedError
from pyschedd.daemon.access_point.flock_levels import FlockLevels
from pyschedd.daemon.assembly import check_settings
from pyschedd.queue import job_checks
from pyschedd.queue.flocking import FlockConfig
from pyschedd.settings.errors import ConfigError
from pyschedd.settings.loader import from_text
from pyschedd_protocol.ad_frame import Frame


def build_config(*knobs):
    return FlockConfig(from_text("\n".join(["FLOCK_TO = a, b, c", *knobs])))


def get_offered_pools(levels, config, now, eligible_pools="abc", down_pools=""):
    levels.update_offers(config.list_levels(), {"ann": set(eligible_pools)}, set(down_pools), now)
    return "".join(pool for pool in "abc" if levels.is_offered("ann", pool))


@pytest.mark.parametrize(
    ("knob", "expected"),
    [
        ("", ["a", "ab", "abc"]),
        ("FLOCK_INCREMENT = 2", ["ab", "abc", "abc"]),
        ("MIN_FLOCK_LEVEL = 2", ["ab", "abc", "abc"]),
        ("MIN_FLOCK_LEVEL = 9", ["abc", "abc", "abc"]),
        ("FLOCK_COLLECTOR_HOSTS = c a", ["c", "ac", "ac"]),
    ],
)
def test_the_next_level_opens_when_a_negotiator_times_out(knob, expected):
    levels, config = FlockLevels(), build_config(knob)
    assert [get_offered_pools(levels, config, now) for now in (0, 10, 20)] == expected


def test_the_next_level_opens_after_a_negotiation_and_closes_with_the_last_idle_job():
    levels, config = FlockLevels(), build_config()
    assert get_offered_pools(levels, config, 0) == "a"
    levels.record_negotiation("bob", "a", 0)
    assert get_offered_pools(levels, config, 2) == "a"
    levels.record_negotiation("ann", "a", 2)
    assert get_offered_pools(levels, config, 3) == "ab"
    assert get_offered_pools(levels, config, 4, eligible_pools="") == ""
    assert get_offered_pools(levels, config, 5) == "a"


def test_a_pool_that_is_down_or_excluded_delays_no_other():
    levels, config = FlockLevels(), build_config()
    assert get_offered_pools(levels, config, 0, eligible_pools="ac", down_pools="a") == "ac"
    assert get_offered_pools(levels, config, 1, eligible_pools="ac") == "ac"


@pytest.mark.parametrize(
    ("knob", "job", "expected_pools"),
    [
        ("", {}, "abc"),
        ("", {"flockto": "b"}, "abc"),
        ("FLOCK_BY_DEFAULT = false", {}, ""),
        ("FLOCK_BY_DEFAULT = false", {"flockto": " C,a "}, "ac"),
        ("FLOCK_BY_DEFAULT = false", {"flockto": b"Site", "site": "b"}, "b"),
        ("FLOCK_BY_DEFAULT = false", {"flockto": "default"}, "abc"),
        ("", {"interactivejob": True}, ""),
        ("", {"holdkillsig": "SIGUSR1"}, ""),
        ("", {"holdkillsig": "SIGUSR1", "killsig": "SIGUSR1"}, "abc"),
    ],
)
def test_the_pools_in_which_a_job_may_run(knob, job, expected_pools):
    config = build_config(knob)
    assert "".join(pool for pool in "abcd" if not config.find_exclusion_reason(job, pool)) == expected_pools


def test_a_job_may_not_name_other_pools():
    job_checks.check_frame(Frame(1, {"FlockTo": "B, default"}, {}), build_config())
    with pytest.raises(RefusedError, match=r"FlockTo names elsewhere, .* FLOCK_TO: a, b, c"):
        job_checks.check_frame(Frame(2, {}, {"FlockTo": ["a", "elsewhere"]}), build_config())


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("FLOCK_TO = a:port", "FLOCK_TO: 'a:port' is not an address"),
        ("FLOCK_INCREMENT = 0", "FLOCK_INCREMENT must be at least 1, not 0"),
        ("MIN_FLOCK_LEVEL = -1", "MIN_FLOCK_LEVEL must be at least 0, not -1"),
        ("FLOCK_NEGOTIATOR_HOSTS = b", "FLOCK_NEGOTIATOR_HOSTS is not supported"),
        ("SCHEDDS_ARE_SUBMITTERS_FOR_FLOCKERS = true", "SCHEDDS_ARE_SUBMITTERS_FOR_FLOCKERS is not"),
        ("PYSCHEDD_TESTING = true", "FLOCK_TO must be empty"),
    ],
)
def test_invalid_knobs_are_refused_by_name(line, message):
    valid_lines = "FLOCK_TO = a:9619\nFLOCK_NEGOTIATOR_HOSTS = A\n"
    check_settings(from_text(valid_lines))
    with pytest.raises(ConfigError, match=message):
        check_settings(from_text(valid_lines + line))
