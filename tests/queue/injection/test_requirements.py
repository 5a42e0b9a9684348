import pytest

from pyschedd.common.errors import RefusedError
from pyschedd.settings.errors import ConfigError


def build_requirement_config(**knobs):
    names = " ".join(name for name in knobs if "_" not in name)
    lines = [f"SUBMIT_REQUIREMENT_{name} = {text}" for name, text in {"NAMES": names, **knobs}.items()]
    return "\n".join(lines)


def get_refusal_message(queue, **attributes):
    with pytest.raises(RefusedError) as caught:
        queue.submit_jobs(**attributes)
    assert caught.value.code == "requirement"
    return str(caught.value)


def test_the_first_job_that_fails_gives_the_reason(queue):
    queue.load_config(build_requirement_config(A="N < 5", A_REASON='strcat("big ", N)', B="N != 2"))
    assert get_refusal_message(queue, N=[1, 7, 2, 9]) == "big 7"
    assert get_refusal_message(queue, N=[1, 2, 7]) == "Submit requirement B not met.\n"
    assert get_refusal_message(queue, N=[1] * 3000 + [8]) == "big 8"
    assert not queue.txn.jobs.blocks


@pytest.mark.parametrize("is_warning", ["true", "false"])
def test_a_non_boolean_value_refuses_the_submission(queue, is_warning):
    queue.load_config(build_requirement_config(A="N > 0", A_IS_WARNING=is_warning))
    assert get_refusal_message(queue, N=[1, None]) == "Submit requirement A evaluated to non-boolean.\n"


def test_warnings_are_deduplicated_and_limited(queue):
    queue.load_config(build_requirement_config(A="N < 5", A_REASON='strcat("big ", N)', A_IS_WARNING="true"))
    assert len(queue.submit_jobs(N=[9, 1, 7, 9])) == 4
    assert queue.submission.warnings == ["big 9", "big 7"]
    queue.submit_jobs(N=list(range(3000)))
    assert queue.submission.warnings == [f"big {n}" for n in range(5, 25)]


@pytest.mark.parametrize("test", ["TARGET.N < MY.Most", "JOB.N < SCHEDD.Most", "N < Most"])
def test_my_is_the_schedd_and_target_the_job(queue, test):
    queue.load_config(build_requirement_config(A=test)).queue_config.get_schedd_ad = lambda: {"Most": 5}
    assert "most" not in queue.submit_jobs(N=[1, 4])[0]
    assert "not met" in get_refusal_message(queue, N=[1, 5])
    assert "not met" in get_refusal_message(queue, N=[1, 5], Most=100)


def test_a_broken_requirement_is_refused_with_its_line(queue):
    with pytest.raises(ConfigError, match="config:3: SUBMIT_REQUIREMENT_A_REASON"):
        queue.load_config(build_requirement_config(A="true", A_REASON="too much memory"))
