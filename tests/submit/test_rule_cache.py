"""A cached submission equals one that runs every rule."""

import os
import time

from hypothesis import given, settings
from hypothesis import strategies as st

from pyschedd.common.errors import PyscheddError
from pyschedd.settings.loader import from_text
from pyschedd.submit.api import parse_submission
from pyschedd.submit.rule_cache import RuleCache
from pyschedd.submit.rules import resources

CONFIGS = [from_text(text, "TOOL") for text in ("", "APPEND_REQUIREMENTS = HasGpfs\nDEFAULT_RANK = Mips")]
VALUES_BY_COMMAND = {
    "arguments": ["1", "2"],
    "universe": ["vanilla", "local"],
    "hold": ["true", "false", "maybe"],
    "request_memory": ["1", "2GB", "$(Cluster)", "1GB, 2GB", "$(size)"],
    "size": ["3", "4"],
    "request_widgets": ["0", "2", "Size"],
    "My.Size": ["0", "1", "true", '"big"'],
    "My.RequestDisk": ["0", "5"],
    "requirements": ["false", "Memory > 1", "Arch == 1"],
    "rank": ["1", "1.0", "true"],
    "max_retries": ["1", "2"],
    "notify_user": ["never", "ada"],
    "should_transfer_files": ["yes", "no"],
    "transfer_input_files": ["in", "https://example.org/in"],
    "job_lease_duration": ["5", "50"],
    "container_image": ["a.sif", "docker://b"],
}
COMMANDS = st.sampled_from([(name, value) for name, values in VALUES_BY_COMMAND.items() for value in values])


def build_job(commands, config, cluster, cache):
    try:
        submission = parse_submission(
            {"executable": "/bin/true", **commands},
            settings=config,
            environ={"PATH": os.defpath},
            directory="/",
        )
        [batch] = submission.build_clusters()[0].iter_batches(cluster, cache)
    except PyscheddError as error:
        return str(error)
    return repr(batch.to_message()), submission.get_warnings()


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.tuples(COMMANDS, st.sampled_from([0] * 5 + [1])), min_size=5, max_size=15))
def test_each_change_of_a_description_has_its_uncached_effect(changes):
    cache, commands = RuleCache(), {}
    for cluster, ((name, value), config_index) in enumerate(changes, 1):
        for text in (*VALUES_BY_COMMAND[name], value):
            commands[name] = text
            arguments = commands, CONFIGS[config_index], cluster
            assert build_job(*arguments, cache) == build_job(*arguments, None)


def test_rules_run_again_only_if_their_inputs_change_or_they_read_the_clock(monkeypatch):
    cache, calls, parse_amount = RuleCache(), [], resources._parse_amount
    monkeypatch.setattr(
        resources, "_parse_amount", lambda *args: calls.append(args[2]) or parse_amount(*args)
    )
    for index, memory in enumerate(["1GB", "1GB", "2GB", "2GB"]):
        build_job({"arguments": index, "request_memory": memory}, CONFIGS[0], index + 1, cache)
    assert [text for text in calls if text.endswith("GB")] == ["1GB", "2GB"]
    for now in (1000, 2000):
        monkeypatch.setattr(time, "time", lambda now=now: now)
        assert f"'JobMaxRetries': {now}" in build_job({"max_retries": "time()"}, CONFIGS[0], 1, cache)[0]
