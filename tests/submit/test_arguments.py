import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyschedd.classad import job_arguments

deterministic_settings = settings(derandomize=True, deadline=None, database=None)
words = st.text("ab '\"\t\n\\=;\xa0é", max_size=6)


@pytest.mark.parametrize(
    ("ad", "expected"),
    [
        ({}, []),
        ({"args": " one\t two 'three "}, ["one", "two", "'three"]),
        ({"args": "no\xa0break"}, ["no\xa0break"]),
        ({"arguments": "one two' 'words it''''s '' \"q\""}, ["one", "two words", "it's", "", '"q"']),
        ({"arguments": "", "args": "ignored"}, []),
    ],
)
def test_arguments_are_parsed_from_an_ad(ad, expected):
    assert job_arguments.get_job_arguments(ad) == expected


@pytest.mark.parametrize(
    ("ad", "expected"),
    [
        ({}, {}),
        ({"environment": "A=good' 'day B= C=x=y"}, {"A": "good day", "B": "", "C": "x=y"}),
        ({"env": "A=1; B=2 3;"}, {"A": "1", "B": "2 3"}),
        ({"env": "|A=1;2|B=3"}, {"A": "1;2", "B": "3"}),
        ({"env": "A=1;2|B=3", "envdelim": "|"}, {"A": "1;2", "B": "3"}),
    ],
)
def test_environment_is_parsed_from_an_ad(ad, expected):
    assert job_arguments.get_job_environment(ad) == expected


@pytest.mark.parametrize(
    ("ad", "message"),
    [({"environment": "A='x"}, "Unbalanced"), ({"env": "A"}, "Missing '='"), ({"env": "=1"}, "missing")],
)
def test_invalid_environment_is_rejected(ad, message):
    with pytest.raises(job_arguments.QuotingError, match=message):
        job_arguments.get_job_environment(ad)


@deterministic_settings
@given(st.lists(words, max_size=4))
def test_arguments_round_trip_through_submit_syntax(words):
    quoted_text = job_arguments.add_double_quotes(job_arguments.format_arguments(words))
    assert (
        job_arguments.get_job_arguments({"arguments": job_arguments.remove_double_quotes(quoted_text)})
        == words
    )


@deterministic_settings
@given(st.dictionaries(st.sampled_from(["A", "b", "C_1"]), words))
def test_environment_round_trips(variables):
    assert (
        job_arguments.get_job_environment({"environment": job_arguments.format_environment(variables)})
        == variables
    )
