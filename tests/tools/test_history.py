"""condor_history on files of ads. The conformance cases named query-* run it against the daemon."""

import pytest

from pyschedd.classad.formats import write_ads
from pyschedd.common.errors import UsageError
from pyschedd.tools.history import main


@pytest.fixture
def history(tmp_path, capsys):
    ids = [(1, 0), (1, 1), (2, 0), (2, 1)]
    ads = [{"ClusterId": c, "ProcId": p, "Owner": f"user{p}", "CompletionDate": 10 * c + p} for c, p in ids]
    (tmp_path / "history").write_text(write_ads(ads))

    def run_history(*arguments):
        assert main(["-file", str(tmp_path / "history"), *arguments]) == 0
        return capsys.readouterr().out

    return run_history


@pytest.mark.parametrize(
    ("arguments", "ids"),
    [
        ([], "2.1 2.0 1.1 1.0"),
        (["-forwards", "-match", "3"], "1.0 1.1 2.0"),
        (["-limit", "-1", "1.0", "user1"], "2.1 1.1 1.0"),
        (["-since", "1.1"], "2.1 2.0"),
        (["-since", "ProcId == 0"], "2.1"),
        (["-completedsince", "10"], "2.1 2.0 1.1"),
        (["-scanlimit", "3", "-constraint", "ProcId == 0"], "2.0"),
    ],
)
def test_range_options_select_jobs(history, arguments, ids):
    assert history(*arguments, "-af:j", "ProcId").split()[::2] == ids.split()


def test_no_match_is_an_empty_list(history):
    assert history("9", "-json") == "[\n]\n"


def test_since_needs_newest_first(history):
    with pytest.raises(UsageError, match="cannot be combined"):
        history("-forwards", "-since", "1")
