import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyschedd.eventlog.format_conversion import convert_event
from pyschedd.eventlog.format_options import LogFormatOptions
from pyschedd.eventlog.reader import LogError, LogReader

SUBMIT = b"000 (012.003.000) 2024-03-05 12:00:00Z Job submitted from host: <a:1>\n    caf\xc3\xa9 \xff\n...\n"
XML = (
    b'<c>\n    <a n="Proc"><i>4</i></a>\n    <a n="Cluster"><i>12</i></a>\n    <a n="Subproc"><i>0</i></a>\n'
    b'    <a n="EventTypeNumber"><i>9</i></a>\n</c>\n'
)
JSON = b'{\n  "Proc": 5,\n  "Cluster": 12,\n  "Subproc": 0,\n  "EventTypeNumber": 5\n}\n'
LOG = SUBMIT + XML + JSON + SUBMIT


def parse_chunks(*chunks):
    reader = LogReader("job.log")
    return [(event.number, event.job, event.text) for chunk in chunks for event in reader.feed(chunk)]


def test_each_format_is_parsed():
    assert [event[:2] for event in parse_chunks(LOG)] == [
        (0, (12, 3, 0)),
        (9, (12, 4, 0)),
        (5, (12, 5, 0)),
        (0, (12, 3, 0)),
    ]


@pytest.mark.parametrize(
    "variant",
    [
        LOG,
        LOG.replace(b"\n", b"\r\n"),
        b"\xef\xbb\xbf" + LOG,
        LOG[:-1],
        b"\n" + LOG.replace(b"...\n", b"...\n\n"),
    ],
    ids=["plain", "crlf", "mark", "no-last-newline", "blank-lines"],
)
def test_encoding_and_chunking_do_not_affect_parsing(variant):
    assert parse_chunks(*(bytes([byte]) for byte in variant)) == parse_chunks(LOG)
    for split_index in range(len(variant)):
        assert parse_chunks(variant[:split_index], variant[split_index:]) == parse_chunks(LOG)


def test_an_xml_log_may_have_a_prologue():
    assert parse_chunks(b'<?xml version="1.0"?>\n<eventlog>\n' + XML) == parse_chunks(XML)


def test_a_partial_event_is_not_returned():
    assert parse_chunks(SUBMIT + SUBMIT[:-3]) == parse_chunks(SUBMIT)


@pytest.mark.parametrize("corruption", [b"executable = a\n", b"000 (oops)\n...\n"])
def test_corruption_is_reported_with_its_line_after_the_valid_events(corruption):
    events = LogReader("job.log").feed(SUBMIT + b"\n" + corruption)
    assert next(events).number == 0
    with pytest.raises(LogError, match=r"job\.log, line 5: '.+' does not begin a job event"):
        next(events)


def test_a_date_without_a_year_uses_the_current_year():
    [event] = LogReader("job.log").feed(SUBMIT.replace(b"2024-03-05", b"03/05"))
    assert event.get_timestamp(now=1720000000) == 1709640000


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(
    st.integers(0, len(LOG)), st.integers(0, 9), st.binary(max_size=3), st.sampled_from(["", "XML", "JSON"])
)
def test_a_corrupt_log_yields_events_or_raises_log_error(position, length, patch, options):
    try:
        for event in LogReader("job.log").feed(SUBMIT + LOG[:position] + patch + LOG[position + length :]):
            assert convert_event(event, LogFormatOptions(options), now=0).endswith("\n")
    except LogError as error:
        assert str(error)
