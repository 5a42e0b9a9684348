import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pyschedd.eventlog.batch_renderer import _UNUSED_ID, SharedTextRenderer, get_job_at, render_entry
from pyschedd.eventlog.destinations import route_entry
from pyschedd.eventlog.email_messages import compose_notification, should_notify
from pyschedd.eventlog.events import MAIL_ATTRIBUTES, REQUIRED_ATTRIBUTES, Event, get_extra_attributes
from pyschedd.eventlog.format_options import JSON, TEXT, XML, LogFormatOptions
from pyschedd.eventlog.reader import LogReader

UTC = LogFormatOptions("ISO_DATE UTC")
LOG_FORMATS = [TEXT, XML, JSON]
hypothesis_settings = settings(
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=80,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)

RUN = {
    "RemoteUserCpu": 62.7,
    "RemoteSysCpu": 3.0,
    "CumulativeRemoteUserCpu": 86462.7,
    "CumulativeRemoteSysCpu": 3.0,
    "BytesSent": 12.0,
    "BytesRecvd": 125640.0,
}
SLOT = {"CpusProvisioned": 1, "DiskProvisioned": 2048, "MemoryProvisioned": 128}
USAGE = {"RequestCpus": 1, "RequestDisk": 1000, "RequestMemory": 128, "CpusUsage": 0.25, "DiskUsage": 136}
CPU_LINES = (
    "\t\tUsr 0 00:01:02, Sys 0 00:00:03  -  Run Remote Usage\n"
    "\t\tUsr 0 00:00:00, Sys 0 00:00:00  -  Run Local Usage\n"
)
TOTAL_LINES = (
    "\t\tUsr 1 00:01:02, Sys 0 00:00:03  -  Total Remote Usage\n"
    "\t\tUsr 0 00:00:00, Sys 0 00:00:00  -  Total Local Usage\n"
)
BYTE_LINES = "\t12  -  Run Bytes Sent By Job\n\t125640  -  Run Bytes Received By Job\n"
ALL_LINES = CPU_LINES + TOTAL_LINES + BYTE_LINES + BYTE_LINES.replace("Run", "Total")

# (event, attributes, text after the time, some fields as HTCondor reads them)
NODE = {"RemoteHost": "s@n", "StartdIpAddr": "<192.0.2.1:9>"}
EXAMPLES = [
    (
        Event.SUBMIT,
        {"host": "<127.0.0.1:9618>", "DAGNodeName": "A", "SubmitEventUserNotes": "mine"},
        "Job submitted from host: <127.0.0.1:9618>\n    DAG Node: A\n    mine\n",
        {"SubmitHost": "<127.0.0.1:9618>", "LogNotes": "DAG Node: A", "UserNotes": "mine"},
    ),
    (
        Event.EXECUTE,
        {"host": "<127.0.0.1:9618>", "RemoteHost": "slot1_1@node", **SLOT},
        "Job executing on host: <127.0.0.1:9618>\n\tSlotName: slot1_1@node\n"
        "\tCpus = 1\n\tDisk = 2048\n\tMemory = 128\n",
        {"ExecuteHost": "<127.0.0.1:9618>", "SlotName": "slot1_1@node"},
    ),
    (
        Event.EVICTED,
        {**RUN, "reason": "vacated", "CpusProvisioned": 2},
        f"Job was evicted.\n\t(0) CPU times\n{CPU_LINES}{BYTE_LINES}\tReason: vacated\n"
        "\tPartitionable Resources :    Usage  Request Allocated \n"
        "\t   Cpus                 :                           2 \n",
        {"TerminatedAndRequeued": False, "Reason": "vacated", "SentBytes": 12.0},
    ),
    (
        Event.EVICTED,
        {**RUN, "requeued": True, "VacateReason": "policy", "ExitCode": 4},
        f"Job was evicted.\n\t(0) Job terminated and was requeued\n{CPU_LINES}{BYTE_LINES}"
        "\t(1) Normal termination (return value 4)\n\tpolicy\n",
        {"TerminatedAndRequeued": True, "TerminatedNormally": True, "ReturnValue": 4, "Reason": "policy"},
    ),
    (
        Event.TERMINATED,
        {**RUN, **SLOT, **USAGE, "ExitCode": 3, "MemoryUsage": 5, "JobCurrentStartExecutingDate": 1709639998},
        f"Job terminated.\n\t(1) Normal termination (return value 3)\n{ALL_LINES}"
        "\tPartitionable Resources :    Usage  Request Allocated \n"
        "\t   Cpus                 :     0.25        1         1 \n"
        "\t   Disk (KB)            :   136        1000      2048 \n"
        "\t   Memory (MB)          :     5         128       128 \n"
        "\t   TimeExecute (s)      :     2                       \n"
        "\n\tJob terminated of its own accord at 2024-03-05T12:00:00Z with exit-code 3.\n",
        {"TerminatedNormally": True, "ReturnValue": 3, "TotalReceivedBytes": 125640.0},
    ),
    (
        Event.TERMINATED,
        {**RUN, "ExitBySignal": True, "ExitSignal": 9},
        f"Job terminated.\n\t(0) Abnormal termination (signal 9)\n\t(0) No core file\n{ALL_LINES}",
        {"TerminatedNormally": False, "TerminatedBySignal": 9},
    ),
    (
        Event.IMAGE_SIZE,
        {"ImageSize": 125, "MemoryUsage": 5, "ResidentSetSize": 4692},
        "Image size of job updated: 125\n\t5  -  MemoryUsage of job (MB)\n"
        "\t4692  -  ResidentSetSize of job (KB)\n",
        {"Size": 125, "MemoryUsage": 5, "ResidentSetSize": 4692},
    ),
    (
        Event.SHADOW_EXCEPTION,
        {**RUN, "reason": "lost"},
        f"Shadow exception!\n\tlost\n{BYTE_LINES}",
        {"Message": "lost"},
    ),
    (
        Event.ABORTED,
        {"RemoveReason": "100% <done>"},
        "Job was aborted.\n\t100% <done>\n",
        {"Reason": "100% <done>"},
    ),
    (
        Event.SUSPENDED,
        {},
        "Job was suspended.\n\tNumber of processes actually suspended: 1\n",
        {"NumberOfPIDs": 1},
    ),
    (Event.UNSUSPENDED, {}, "Job was unsuspended.\n", {}),
    (
        Event.HELD,
        {"HoldReason": "a\n...\nb", "HoldReasonCode": 3, "HoldReasonSubCode": -2},
        "Job was held.\n\ta|...|b\n\tCode 3 Subcode -2\n",
        {"HoldReason": "a|...|b", "HoldReasonCode": 3, "HoldReasonSubCode": -2},
    ),
    (Event.HELD, {}, "Job was held.\n\tReason unspecified\n\tCode 0 Subcode 0\n", {"HoldReasonCode": 0}),
    (Event.RELEASED, {"ReleaseReason": "go"}, "Job was released.\n\tgo\n", {"Reason": "go"}),
    (
        Event.DISCONNECTED,
        {**NODE, "contact": "it\nhung up"},
        "Job disconnected, attempting to reconnect\n"
        "    it|hung up\n    Trying to reconnect to s@n <192.0.2.1:9>\n",
        {"DisconnectReason": "it|hung up", "StartdName": "s@n", "StartdAddr": "<192.0.2.1:9>"},
    ),
    (
        Event.RECONNECTED,
        {**NODE, "contact": "<192.0.2.1:7>"},
        "Job reconnected to s@n\n    startd address: <192.0.2.1:9>\n    starter address: <192.0.2.1:7>\n",
        {"StartdName": "s@n", "StartdAddr": "<192.0.2.1:9>", "StarterAddr": "<192.0.2.1:7>"},
    ),
    (
        Event.RECONNECT_FAILED,
        {**NODE, "contact": "too long"},
        "Job reconnection failed\n    too long\n    Can not reconnect to s@n, rescheduling job\n",
        {"Reason": "too long", "StartdName": "s@n"},
    ),
    (
        Event.FILE_TRANSFER,
        {"transfer": "output finished"},
        "Finished transferring output files\n",
        {"Type": 6},
    ),
]
examples = pytest.mark.parametrize(
    ("event", "attributes", "text", "fields"), EXAMPLES, ids=[example[0].name for example in EXAMPLES]
)


def render_in_utc(entry, log_format=TEXT, rows=None):
    return render_entry(entry, rows, UTC, log_format, True)


def read_by_htcondor(log, data):
    htcondor2 = pytest.importorskip("htcondor2")
    log.write_bytes(data)
    return list(htcondor2.JobEventLog(str(log)).events(stop_after=0))


@examples
def test_text(make_entry, event, attributes, text, fields):
    assert (
        render_in_utc(make_entry(event, **attributes)).decode()
        == f"{event:03d} (007.000.000) 2024-03-05 12:00:00Z {text}...\n"
    )


@examples
@pytest.mark.parametrize("log_format", LOG_FORMATS)
def test_our_reader_finds_the_fields(make_entry, log_format, event, attributes, text, fields):
    [parsed] = LogReader("log").feed(render_in_utc(make_entry(event, **attributes), log_format))
    assert (parsed.number, parsed.job, int(parsed.get_timestamp(0))) == (event, (7, 0, 0), 1709640000)
    assert {name: parsed.fields()[name] for name in fields} == fields


@examples
@pytest.mark.parametrize("log_format", LOG_FORMATS)
def test_htcondor_finds_the_fields(make_entry, log, log_format, event, attributes, text, fields):
    _, parsed = read_by_htcondor(
        log, render_in_utc(make_entry(event, ProcId=[0, 1], **attributes), log_format)
    )
    assert (parsed.type, parsed.cluster, parsed.proc, parsed.timestamp) == (event, 7, 1, 1709640000)
    assert {name: parsed[name] for name in fields} == fields


@pytest.mark.parametrize("log_format", LOG_FORMATS)
def test_htcondor_finds_the_resources(make_entry, log, log_format):
    gpus = {"GPUsProvisioned": 2, "RequestGPUs": 2, "AssignedGPUs": "GPU-1,GPU-2"}
    [parsed] = read_by_htcondor(
        log, render_in_utc(make_entry(Event.TERMINATED, **SLOT, **USAGE, **gpus), log_format)
    )
    names = ["CpusUsage", "RequestDisk", "Memory", "GPUs", "AssignedGPUs"]
    assert [parsed[name] for name in names] == [0.25, 1000, 128, 2, "GPU-1,GPU-2"]


@pytest.mark.parametrize("log_format", LOG_FORMATS)
def test_job_ad_information_follows_each_event(make_entry, log, log_format):
    jobs = make_entry(
        Event.ABORTED, ProcId=[0, 1], JobAdInformationAttrs="Size, Absent, Proc", Size=[1.5, "big"], Proc=9
    )
    parsed = read_by_htcondor(log, render_in_utc(jobs, log_format))
    assert [(event.type, event.proc, event.get("Size")) for event in parsed] == [
        *[(9, 0, None), (28, 0, 1.5)],
        *[(9, 1, None), (28, 1, "big")],
    ]
    assert parsed[1]["TriggerEventTypeName"] == "ULOG_JOB_ABORTED"


def test_extra_attributes_are_those_that_the_jobs_request(make_entry):
    assert (
        get_extra_attributes(Event.HELD, make_entry(Event.HELD, JobNotification=0, EmailAttributes="A").jobs)
        == []
    )
    jobs = make_entry(Event.HELD, JobNotification=1, EmailAttributes="A, Cmd", JobAdInformationAttrs="B").jobs
    assert get_extra_attributes(Event.HELD, jobs) == ["B", "Arguments", "Args", "A"]


@pytest.mark.parametrize(
    ("options", "stamp"),
    [
        ("ISO_DATE,utc SUB_SECOND", "2024-03-05 12:00:00.250Z"),
        ("ISO_DATE SUB_SECOND LEGACY UTC", "03/05 12:00:00Z"),
    ],
)
def test_format_options(options, stamp):
    assert LogFormatOptions(options).format_header_time(1709640000.25) == stamp


SPECIAL_STRINGS = [
    "\n...\n",
    "\r\n",
    "\n}\n",
    "\n</c>\n",
    "005 (001.000.000) ",
    "%s%(p)d{0}",
    ",",
    "\0",
    "\udcff",
    "\u2028",
]
texts = st.lists(st.sampled_from([*SPECIAL_STRINGS, str(_UNUSED_ID), '"\\', "é"]), max_size=3).map("".join)
cells = st.one_of(
    texts, st.sampled_from([None, True, 1, 1.0, 0, -1, 2**63 - 1, -1e300, 1e300, 0.5, b"{ 1 }", b"error"])
)


@hypothesis_settings
@given(st.data(), st.sampled_from(list(Event)), st.sampled_from(LOG_FORMATS))
def test_batch_rendering_equals_per_job_rendering(make_entry, data, event, log_format):
    names = st.sampled_from([*REQUIRED_ATTRIBUTES[event][2:], "reason", "requeued", "host"])
    attributes = data.draw(
        st.dictionaries(names, cells | st.lists(cells, min_size=3, max_size=3), max_size=8)
    )
    clusters = data.draw(st.sampled_from([[7, 7, 7], [1, 2000, 2000]]))
    jobs = make_entry(event, ClusterId=clusters, ProcId=[5, 99, 1000], transfer="input started", **attributes)

    text = render_in_utc(jobs, log_format)
    assert text == b"".join(render_in_utc(jobs, log_format, [row]) for row in range(3))
    parsed = [(item.number, item.job[:2]) for item in LogReader("log").feed(text) if item.number != 28]
    assert parsed == [(event, job) for job in zip(clusters, [5, 99, 1000], strict=True)]
    assert all(destination.path.startswith("/") for destination in route_entry(jobs, TEXT))
    if event in MAIL_ATTRIBUTES:
        assert should_notify(event, get_job_at(jobs.jobs, 0)) in (True, False)
        assert compose_notification(event, get_job_at(jobs.jobs, 0), jobs.time).subject.isprintable()


def test_equal_values_of_different_types_are_rendered_differently(make_entry):
    jobs = make_entry(Event.ABORTED, ProcId=[0, 1, 2], JobAdInformationAttrs="X", X=[1, True, 1.0])
    assert [line for line in render_in_utc(jobs).split(b"\n") if line[:1] == b"X"] == [
        b"X = 1",
        b"X = true",
        b"X = 1.0",
    ]


@pytest.mark.parametrize("event", list(Event))
@pytest.mark.parametrize("reasons", ["same", ["a", "b\n...\nc", "%d"]])
def test_shared_rendering_equals_rendering_for_each_log(make_entry, event, reasons):
    entry = make_entry(
        event,
        ProcId=[0, 1, 1000],
        UserLog=["a", "b", "c"],
        HoldReason=reasons,
        RemoveReason=reasons,
        transfer="input started",
        **RUN,
    )
    renderer = SharedTextRenderer(entry, UTC)
    for rows in ([1], [0, 2]):
        assert renderer.render_rows(rows) == render_entry(entry, rows, UTC, TEXT, allows_job_ad_info=True)
