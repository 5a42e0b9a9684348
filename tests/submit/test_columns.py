"""Building jobs by column must give the same ads as building them one at a time."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pyschedd.submit import api
from pyschedd.submit.errors import SubmitError

COMMANDS = [
    "arguments = $(a)",
    "arguments = -x  $(a)\\$(b)",
    "arguments = \"$(a) 'in $(b)'$(a)\"",
    "shell = echo $(a)",
    'environment = "Z=$(a) A=$(b)"',
    'environment = "$(a)=1 $(b)=2"\ngetenv = true',
    "environment = Z=$(a);$(b)",
    "env = Z=$(a)",
    "output = $(a)\nerror = $(b)\nstream_output = true",
    "input = $(a)",
    "log = $(a)",
    "transfer_input_files = $(a), file,$(b)",
    "transfer_output_files = $(a)\ntransfer_output_remaps = $(b)",
    "+X = $(a)",
    '+X = "$(a)"',
    '+X = "\\$(a)" + $(b)',
    "request_memory = $(a)\nrequest_disk = $(b)",
    "request_cpus = $(a)\nrequest_foo = $(b)",
    "request_gpus = $(a)\ngpus_minimum_memory = $(b)",
    "requirements = $(a)\nrank = $(b)",
    "priority = $(a)\nhold = $(b)",
    "max_retries = $(a)\nretry_until = $(b)",
    "on_exit_remove = $(a)\nsuccess_exit_code = $(b)",
    "deferral_time = $(a)\nbatch_name = $(b)",
    "accounting_group = $(a)\nconcurrency_limits = $(b)",
]
VALUES = ["", "0", "1", "07", "25", "2G", "1.0", "true", "x", "file", "x y", "Q=1", "/dev/null"]
VALUES += ['"q"', "'", "\\", "a,b", "a;b=c", "$(Process)", "Memory"]


def build_ads_or_error(batches, text, items):
    try:
        built_batches = batches(text, items=items)
    except SubmitError:
        return "refused"
    return [
        {name: repr(cell) for name, cell in ad.items()}
        for batch in built_batches
        for ad in batch.frame.iter_ads()
    ]


@pytest.mark.parametrize("text", COMMANDS)
@settings(
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
@given(rows=st.lists(st.tuples(*[st.sampled_from(VALUES)] * 2), min_size=2, max_size=8))
def test_batched_ads_equal_per_job_ads(batches, work_directory, monkeypatch, text, rows):
    (work_directory / "file").write_bytes(bytes(3000))
    items = [{"a": a, "b": b} for a, b in rows]
    valid_items = [item for item in items if build_ads_or_error(batches, text, [item]) != "refused"]
    for selected_items in (items, valid_items):
        monkeypatch.setattr(api, "BATCH_SIZE", 1)
        expected = build_ads_or_error(batches, text, selected_items)
        monkeypatch.setattr(api, "BATCH_SIZE", 100)
        assert build_ads_or_error(batches, text, selected_items) == expected


def test_only_varying_attributes_are_columns(batches):
    text = "arguments = --input $(name)\noutput = $(name).out\n+Weight = $(weight)\nlog = $(Cluster).log"
    built_batches = batches(text, items=[{"name": f"s{n}", "weight": n % 9} for n in range(20_000)])
    assert [batch.frame.size for batch in built_batches] == [8192, 8192, 3616]
    assert all(batch.frame.columns.keys() == {"Args", "Out", "Weight"} for batch in built_batches)
    assert [built_batches[2].frame.columns[name][-1] for name in ("Args", "Weight")] == ["--input s19999", 1]


def test_absolute_paths_use_each_jobs_initial_directory(column, work_directory):
    for name in "ab":
        (work_directory / name).mkdir()
    text = "initialdir = $(Item)\nf = in\narguments = $Ff(f)\nqueue in a b"
    assert column("Args", text) == [f"{work_directory}/a/in", f"{work_directory}/b/in"]
