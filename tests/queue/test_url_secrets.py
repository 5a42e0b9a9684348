"""The redaction of URLs for readers other than a job's owner."""

from pathlib import Path

import pytest

from pyschedd.queue.access import Caller
from pyschedd.queue.url_secrets import redact_cell
from pyschedd_storage import columns
from pyschedd_storage.block import Block

READER = Caller("bob", hidden_attributes=frozenset({"environment"}))


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("-v https://ada:p@ss@host/a@b -x", "-v https://host/a@b -x"),
        ("https://host/a?user=x|y,z;signature=hush next", "https://host/a?... next"),
        (r"out=davs://host/a?signature\=hush", "out=davs://host/a?..."),
        (b'{"https://host","a@b","https://host?hush"}', b'{"https://host","a@b","https://host?..."}'),
        (r'["Url == \"https://host?hush\""]', r'["Url == \"https://host?...\""]'),
        ("<s>https://host?a&amp;hush</s>", "<s>https://host?...</s>"),
        ("ada@host:a?b", "ada@host:a?b"),
        pytest.param("://" * 100_000, "://" * 100_000, id="long"),
    ],
)
def test_redaction_preserves_the_surrounding_syntax(cell, expected):
    assert redact_cell("args", cell) == expected


def test_only_the_rows_of_other_users_are_redacted():
    urls = [f"https://host/{row}?hush" for row in range(100)]
    owners = columns.from_cells(["ada", "bob"] * 50)
    block = Block.from_attributes(
        range(100), {"Owner": owners, "In": columns.from_cells(urls), "Out": urls[0]}
    )
    visible = READER.redact_block(block)
    assert [visible.get_cell("in", row) for row in (0, 1)] == ["https://host/0?...", urls[1]]
    assert [visible.get_cell("out", row) for row in (0, 1)] == ["https://host/0?...", urls[0]]


def test_a_block_without_secrets_is_not_copied():
    block = Block.from_attributes([1], {"Owner": "ada", "In": "https://host/a"})
    assert READER.redact_block(block) is block


def test_the_global_log_and_slot_ads_have_no_secrets(start_pool, tmp_path):
    pool = start_pool(f"EVENT_LOG={tmp_path}/events", "STARTD_JOB_ATTRS=Source")
    url = "https://host/a?hush"
    pool.client.submit({"shell": "sleep 60", "+Source": f'"{url}"', "submit_event_notes": url, "log": "log"})
    pool.client.wait(1, until="JobStatus == 2", timeout=30)
    assert "https://host/a?..." in pool.run_shell("condor_status -af Source").stdout
    assert url in Path("log").read_text()
    assert "https://host/a?...\n" in Path("events").read_text()
