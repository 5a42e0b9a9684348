"""Compares the queue with a reference model: a dictionary of jobs."""

from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from pyschedd.queue.job_counts import Grouping, count_jobs
from pyschedd.queue.schema import JOBS_TABLE

# A constraint, and the same in Python.
CONSTRAINTS = {
    "true": lambda job: True,
    "Weight < 3": lambda job: job["Weight"] < 3,
    "Weight == 5 || ProcId % 7 == 0": lambda job: job["Weight"] == 5 or job["ProcId"] % 7 == 0,
    "Double > 8 && JobStatus == 1": lambda job: job["Weight"] > 4 and job["JobStatus"] == 1,
    "ClusterId % 2 == 1 && ProcId < 1100": lambda job: job["ClusterId"] % 2 and job["ProcId"] < 1100,
    "Missing > 0": lambda job: False,
}
TRANSITIONS = {"hold": ({1}, 5, "HELD"), "release": ({5}, 1, "RELEASED"), "remove": ({1, 5}, 3, "ABORTED")}
SELECTORS = st.sampled_from(list(CONSTRAINTS)) | st.lists(
    st.sampled_from(["1", "2", "1.0", "2.1", "9.0"]), min_size=1
)
STEPS = st.one_of(
    st.tuples(st.just("submit"), st.sampled_from([(1, 1), (20, 1), (1, 3), (1, 1500)])),
    st.tuples(st.sampled_from([*TRANSITIONS, "edit"]), SELECTORS),
    st.tuples(st.just("reopen"), st.none()),
)
ATTRIBUTES = ("ClusterId", "ProcId", "JobStatus", "Weight")


def is_selected(job, choice):
    if isinstance(choice, str):
        return CONSTRAINTS[choice](job)
    return str(job["ClusterId"]) in choice or "{ClusterId}.{ProcId}".format(**job) in choice


def submit_clusters(queue, model, events, clusters, size):
    for _ in range(clusters):
        weights = [(proc * 3 + len(model)) % 10 for proc in range(size)]
        cluster = queue.submit_jobs(size, Weight=weights, Double=b"Weight * 2")
        for proc, weight in enumerate(weights):
            model[f"{cluster}.{proc}"] = dict(zip(ATTRIBUTES, (cluster, proc, 1, weight), strict=True))
            events.append(("SUBMIT", f"{cluster}.{proc}"))


@settings(derandomize=True, deadline=None, database=None, max_examples=30)
@given(steps=st.lists(STEPS, min_size=4, max_size=12))
def test_random_operations_match_the_model(open_queue, steps):
    queue, model, history, events = open_queue(), {}, [], []
    for number, (step, choice) in enumerate([("submit", (2, 3)), *steps]):
        if step == "submit":
            submit_clusters(queue, model, events, *choice)
            continue
        if step == "reopen":
            queue.reopen_store()
            continue
        ids, constraint = ((), choice) if isinstance(choice, str) else (choice, None)
        selected = {name: job for name, job in model.items() if is_selected(job, choice)}
        if step == "edit":
            assert queue.edit_jobs(*ids, constraint=constraint, Weight=number) == len(selected)
            for job in selected.values():
                job["Weight"] = number
            continue
        sources, status, event = TRANSITIONS[step]
        transitioned = {name: job for name, job in selected.items() if job["JobStatus"] in sources}
        assert queue.apply_action(step, *ids, constraint=constraint).get("done", 0) == len(transitioned)
        for name, job in transitioned.items():
            job["JobStatus"] = status
            events.append((event, name))
            history += [model.pop(name)] if step == "remove" else []
    assert queue.query_jobs(*ATTRIBUTES) == [tuple(job.values()) for job in model.values()]
    assert queue.query_history(*ATTRIBUTES) == [tuple(job.values()) for job in reversed(history)]
    assert sorted(queue.events, key=lambda event: event[1]) == sorted(events, key=lambda event: event[1])
    check_counts(queue, model.values())
    queue.store.close()


def check_counts(queue, jobs):
    table = queue.store.snapshot.tables[JOBS_TABLE]
    statuses = Counter(job["JobStatus"] for job in jobs)
    assert count_jobs(table) == count_jobs(table, "ada") == [statuses[status] for status in range(8)]
    grouping = Grouping(["ClusterId", "Weight > 4"], queue.now)
    for block in table.blocks:
        grouping.add_block(block, block.make_full_mask())
    sizes = Counter((job["ClusterId"], job["Weight"] > 4) for job in jobs)
    assert [(tuple(group.values), sum(group.counts)) for group in grouping.get_groups()] == list(
        sizes.items()
    )
