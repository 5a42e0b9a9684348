import pytest

from pyschedd.eventlog.batch_renderer import render_entry
from pyschedd.eventlog.events import Event
from pyschedd.eventlog.format_options import TEXT, LogFormatOptions

UTC = LogFormatOptions("ISO_DATE UTC")


@pytest.mark.parametrize("event", [Event.TERMINATED, Event.EVICTED, Event.EXECUTE])
def test_cached_bodies_equal_individually_rendered_ones(make_entry, event):
    for now, shift, cpus in ((5000, 0, 1), (5060, 60, 1), (5120, 60, 1), (5120, 60, 1.5), (5120, 60, True)):
        jobs = make_entry(
            event,
            now,
            ProcId=[0, 1, 2, 3, 4],
            RemoteHost=["a%s", "b\0", "a%s", None, "a%s"],
            RemoteUserCpu=[1.0, 70.0, 1.0, None, 1.0],
            CpusUsage=[1, 1, 1, 1, 0.5],
            JobCurrentStartDate=[4000 + shift, 4500 + shift, 4000 + shift, 0, 9000],
            JobCurrentStartExecutingDate=4600 + shift,
            CpusProvisioned=cpus,
        )
        individual_events = [render_entry(jobs, [row], UTC, TEXT, True) for row in range(5)]
        assert render_entry(jobs, None, UTC, TEXT, True) == b"".join(individual_events)
