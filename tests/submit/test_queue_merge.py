"""Merged queue statements give the same jobs as separate ones."""

import random

import pytest

from pyschedd.settings.loader import from_text
from pyschedd.submit import api
from pyschedd.submit.errors import SubmitError

CHOICES = {
    "arguments": ["", "a b", "\"'c d' $(Process)\"", "$(Step) $(Row) $(ItemIndex)", "$(v) $(w:none)"],
    "output": ["", "out", "out.$(Cluster).$(Process)", "$Fn(v).txt", "$Ff(v)"],
    "error": ["", "err", "$(output).err"],
    "input": ["", "data"],
    "log": ["", "a.log", "b.log"],
    "initialdir": ["", "one", "two"],
    "v": ["", "x.dat", "y$(w)", "$(DOLLAR)(w)"],
    "w": ["", "7", "$INT(Process,%03d)"],
    "environment": ["", '"A=1 B=$(w)"', "A=2;C=3"],
    "getenv": ["", "true", "false"],
    "request_memory": ["", "100", "2GB", "ImageSize * 2"],
    "request_gpus": ["", "0", "1"],
    "request_cogs": ["", "2"],
    "requirements": ["", "Memory > 5", 'OpSys == "LINUX"', "Fast || Slow"],
    "rank": ["", "Mips"],
    "universe": ["vanilla", "local", "scheduler"],
    "hold": ["", "true", "false"],
    "priority": ["", "-1", "$(Process) * 2"],
    "max_retries": ["", "3"],
    "transfer_input_files": ["", "data", "data, more"],
    "transfer_output_files": ["", '""', "result"],
    "should_transfer_files": ["", "yes", "if_needed"],
    "accounting_group": ["", "physics"],
    "batch_name": ["", "first", '"second"'],
    "+Tag": ["", "1", '"$(v)"', "Other + $(Process)", '"$$(Name)"'],
}


def generate_description(seed):
    rng = random.Random(seed)
    names, count = rng.sample(sorted(CHOICES), 8), rng.choice(["", "3"])
    lines = []
    choices = {name: [text for text in CHOICES[name] if text or seed % 2] for name in names}
    for changed in [names, *(rng.sample(names, rng.randrange(4)) for _ in range(7))]:
        lines += [*(f"{name} = {rng.choice(choices[name])}" for name in changed), f"queue {count}"]
    return "\n".join(lines)


def collect_ads(batches):
    ads = [ad for batch in batches for ad in batch.frame.iter_ads()]
    return [{name: cell for name, cell in ad.items() if cell is not None} for ad in ads]


@pytest.fixture
def input_files(work_directory):
    for directory in (work_directory, work_directory / "one", work_directory / "two"):
        directory.mkdir(exist_ok=True)
        for name in ("data", "more"):
            (directory / name).write_text(str(directory) * 50)


@pytest.mark.parametrize("seed", range(60))
def test_merged_statements_give_the_same_ads(batches, input_files, monkeypatch, seed):
    merged_batches = batches(generate_description(seed))
    monkeypatch.setattr(api, "_MIN_STATEMENTS_TO_MERGE", 100)
    separate_batches = batches(generate_description(seed))
    assert len(separate_batches) == 8
    assert collect_ads(merged_batches) == collect_ads(separate_batches)


@pytest.mark.parametrize("seed", range(30))
def test_merged_clusters_give_the_same_ads(work_directory, input_files, seed):
    rng, settings = random.Random(seed), from_text("", "TOOL")
    choices = {name: [text for text in CHOICES[name] if text and "$Ff" not in text] for name in CHOICES}
    names = rng.sample(sorted(choices), 8)
    first, *others = clusters = [
        api.parse_submission(
            'executable = /bin/true\n+Id = "$(JobId) $(Cluster)"\n'
            + "".join(f"{name} = {rng.choice(choices[name])}\n" for name in names),
            settings=settings,
            environ={},
            directory=str(work_directory),
        ).build_clusters()[0]
        for _ in range(4)
    ]
    assert all(map(first.is_similar_to, others))
    merged_ads = collect_ads(first.build_similar_clusters(others, 7))
    assert [ad["Id"] for ad in merged_ads] == ["7.0 7", "8.0 8", "9.0 9", "10.0 10"]
    assert merged_ads == collect_ads(next(cluster.iter_batches(n)) for n, cluster in enumerate(clusters, 7))


def test_similar_statements_share_a_batch_and_keep_their_lines(batches):
    (batch,) = batches("hold = true\n" + "".join(f"arguments = {n}\nqueue 2\n" for n in "abcd"))
    assert batch.frame.get_column("Args") == list("aabbccdd")
    assert batch.lines == {"Args": [3, 3, 5, 5, 7, 7, 9, 9]}


def test_incompatible_statements_start_a_new_batch(batches):
    text = "queue\nqueue\nqueue x in (a b c)\nqueue\nqueue\nhold = true\nqueue\nqueue 100\nqueue 100\n"
    assert [batch.frame.size for batch in batches(text)] == [2, 3, 2, 1, 100, 100]


def test_error_reports_the_line_of_its_statement(batches):
    with pytest.raises(SubmitError) as raised:
        batches("".join(f"priority = {text}\nqueue\n" for text in ("1", "2", "high", "4")))
    assert raised.value.location == "<description>:6"
