"""The job counts and the screen of condor_watch_q."""

from hypothesis import given, settings
from hypothesis import strategies as st

from pyschedd.common.constants import COMPLETED, HELD, IDLE, REMOVED, RUNNING
from pyschedd.tools.watch_views.job_counts import BatchCounts, JobCounter
from pyschedd.tools.watch_views.screen import ScreenLayout, render_progress_bar
from pyschedd_protocol.ad_frame import Frame


def make_job_frame(cluster, name, statuses, first_proc=0, size=None):
    common = {"ClusterId": cluster, "Name": name, "TotalSubmitProcs": size or len(statuses)}
    procs = list(range(first_proc, first_proc + len(statuses)))
    return Frame(len(statuses), common, {"ProcId": procs, "JobStatus": statuses})


def count_frames(*frames):
    counter = JobCounter("Name")
    for frame in frames:
        counter.update_counts(frame)
    return counter


def render_lines(counter, width=70, height=24, hidden_sections=("updated-at",), as_percentages=False):
    text = ScreenLayout("BATCH", hidden_sections, as_percentages).render_screen(
        list(counter.batches.values()), width, height, 0
    )
    return [line.rstrip() for line in text.plain.splitlines()]


def test_status_change_updates_the_counts():
    counter = count_frames(
        make_job_frame(1, "a", [IDLE] * 3),
        make_job_frame(1, "a", [RUNNING], 1),
        make_job_frame(1, "a", [COMPLETED], 1),
    )
    assert counter.batches["a"].counts == [0, 2, 0, 0, 1, 0, 0, 0]


def test_history_adds_only_unknown_jobs():
    counter = count_frames(make_job_frame(1, "a", [RUNNING], 1, size=2), make_job_frame(2, "b", [IDLE]))
    assert counter.get_incomplete_clusters() == [1]
    counter.update_counts(make_job_frame(1, "a", [REMOVED, COMPLETED]), only_new=True)
    assert counter.batches["a"].counts == [0, 0, 1, 1, 0, 0, 0, 0]


def test_unmaterialized_jobs_count_until_the_batch_ends():
    counter = count_frames(make_job_frame(1, "a", [IDLE] * 2, size=100))
    assert counter.batches["a"].total == 100
    counter.update_counts(make_job_frame(1, "a", [REMOVED] * 2))
    assert counter.batches["a"].total == 2


def test_screen_shows_table_progress_and_summary():
    counter = count_frames(
        make_job_frame(1, "sweep", [COMPLETED] * 5 + [RUNNING] * 2 + [IDLE] * 3),
        make_job_frame(2, "fit", [HELD]),
        make_job_frame(4, "fit", [IDLE]),
    )
    assert render_lines(counter) == [
        "BATCH  HELD  IDLE  RUN  DONE  TOTAL  CLUSTERS",
        "sweep     -     3    2     5     10  1         [##########====------]",
        "fit       1     1    -     -      2  2-4       [!!!!!!!!!!----------]",
        "",
        "Total Progress: [######################========!!!!-----------------]",
        "",
        "Total: 12 jobs; 5 completed, 4 idle, 2 running, 1 held",
    ]
    assert render_lines(
        counter, hidden_sections=("table", "progress", "updated-at"), as_percentages=True
    ) == ["Total: 12 jobs; 42% completed, 0% removed, 33% idle, 17% running, 8% held, 0% suspended"]


def test_overflow_rows_are_merged_except_running_batches():
    counter = count_frames(
        *(make_job_frame(n, f"b{n}", [RUNNING if n == 500 else COMPLETED]) for n in range(1, 1001))
    )
    lines = render_lines(counter, height=12)
    assert [line.split()[0] for line in lines[1:4]] == ["b1", "b500", "(998"]
    assert len(lines) <= 12


def test_control_characters_in_a_batch_name_are_replaced():
    assert render_lines(count_frames(make_job_frame(1, "[red]\x1b[2J\n", [IDLE])))[1].startswith(
        "[red]?[2J? "
    )


@settings(derandomize=True, deadline=None, database=None, max_examples=50)
@given(st.lists(st.sampled_from([0, 1, 7, 100_000]), min_size=7, max_size=7), st.integers(10, 60))
def test_a_bar_has_its_width_and_shows_even_one_held_job(counts, width):
    batch = BatchCounts("a")
    batch.counts = [0, *counts]
    text = render_progress_bar(batch, width).plain
    assert len(text) == width + 2
    assert "!" in text or not batch.counts[HELD]
