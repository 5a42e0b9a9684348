import getpass
import os

import pytest

from harness.polling import wait_until
from pyschedd.daemon.core.outbox import mailer as mailer_module
from pyschedd.eventlog.email_messages import ALWAYS, COMPLETE, ERROR, NEVER, START, should_notify
from pyschedd.eventlog.events import Event
from pyschedd.testing import Pool


@pytest.fixture
def mailer(tmp_path):
    """A mail program that saves each message, after a line with its arguments."""
    program = tmp_path / "mailer"
    program.write_text('#!/bin/sh\n{ printf "[%s]" "$@"; echo; cat; } >"$0.$$"\n')
    program.chmod(0o755)
    return program


def read_messages(mailer):
    return sorted(path.read_text() for path in mailer.parent.glob("mailer.*"))


@pytest.mark.parametrize(
    ("event", "job", "expected"),
    [
        (Event.TERMINATED, {"ExitCode": 0}, [ALWAYS, COMPLETE]),
        (Event.TERMINATED, {"ExitCode": 1}, [ALWAYS, COMPLETE, ERROR]),
        (Event.TERMINATED, {"ExitCode": 1, "JobSuccessExitCode": 1}, [ALWAYS, COMPLETE]),
        (Event.TERMINATED, {"ExitBySignal": True}, [ALWAYS, COMPLETE, ERROR]),
        (Event.HELD, {"HoldReasonCode": 1, "NumJobStarts": 1}, []),
        (Event.HELD, {"HoldReasonCode": 3, "NumJobStarts": 0}, []),
        (Event.HELD, {"HoldReasonCode": 3, "NumJobStarts": 1}, [ALWAYS]),
        (Event.HELD, {"HoldReasonCode": 13}, [ALWAYS, ERROR]),
        (Event.ABORTED, {"RemoveReason": "via condor_rm (by user a)", "NumJobStarts": 1}, []),
        (
            Event.ABORTED,
            {"RemoveReason": "The job attribute PeriodicRemove ...", "NumJobStarts": 1},
            [ALWAYS],
        ),
        (Event.EXECUTE, {"NumJobStarts": 1}, [START]),
        (Event.EXECUTE, {"NumJobStarts": 2}, []),
    ],
)
def test_notification_rules(event, job, expected):
    all_notifications = [NEVER, ALWAYS, COMPLETE, ERROR, START]
    assert [
        notification
        for notification in all_notifications
        if should_notify(event, job | {"JobNotification": notification})
    ] == expected


async def test_sendmail_receives_the_message(start_relay, make_entry, mailer, tmp_path):
    relay = start_relay(f"SENDMAIL = {mailer}\nUID_DOMAIN = example.org")
    job = {"Cmd": "/bin/sleep", "Args": "1", "ExitCode": 2, "BytesRecvd": 2048.0, "EmailAttributes": "Cmd"}
    relay.send_entries(
        [make_entry(Event.TERMINATED, ProcId=[0, 1], JobNotification=[NEVER, ERROR], UserLog=None, **job)]
    )
    assert await relay.drain_deliveries() == [1]
    [message] = read_messages(mailer)
    assert message.startswith(
        f"[-t][-i]\nSubject: [Condor] Condor Job 7.1\nTo: {getpass.getuser()}@example.org\n\n"
    )
    assert (
        f"job 7.1\n\t/bin/sleep 1\n\tsubmitted from directory {tmp_path}\nexited normally with status 2\n"
        in message
    )
    assert "\n    2.0 KB Run Bytes Received By Job\n" in message
    assert message.endswith('\nCmd = "/bin/sleep"\n')


async def test_mail_gets_arguments_and_no_commands(start_relay, make_entry, mailer):
    relay = start_relay(f"MAIL = {mailer}\nEMAIL_DOMAIN = example.org")
    job = {"NotifyUser": "a, b@example.com", "HoldReasonCode": 13, "HoldReason": "~!true\n~!true"}
    relay.send_entries([make_entry(Event.HELD, JobNotification=ERROR, **job)])
    await relay.drain_deliveries()
    [message] = read_messages(mailer)
    assert message.startswith("[-s][[Condor] Condor Job 7.0 put on hold][a@example.org][b@example.com]\n")
    assert message.endswith("is being put on hold.\n\n ~!true|~!true\n")


async def test_invalid_addresses_are_rejected(start_relay, make_entry, mailer, caplog):
    relay = start_relay(f"SENDMAIL = {mailer}")
    addresses = ["-Xfile", "a@example.org\nBcc: b@example.org", "|program", "/tmp/file", "a -oQ", "+folder"]
    relay.send_entries([make_entry(Event.TERMINATED, JobNotification=ALWAYS, NotifyUser=addresses)])
    await relay.drain_deliveries()
    assert read_messages(mailer) == []
    assert caplog.text.count("not a list of addresses") == len(addresses)


async def test_recovery_sends_only_the_unsent_mail(start_relay, make_entry, mailer):
    entries = [
        make_entry(Event.TERMINATED, ProcId=procs, JobNotification=ALWAYS) for procs in ([0, 1], [2, 3, 4])
    ]
    relay = start_relay(f"SENDMAIL = {mailer}", mail_progress=[[2, 2], [1, 1]])
    relay.recover_entries(entries)
    assert await relay.drain_deliveries() == [1, 2]
    assert [message.splitlines()[1].split()[-1] for message in read_messages(mailer)] == ["7.1", "7.4"]
    assert relay.get_mail_progress() == [[3, 0]]


async def test_mail_past_the_memory_limit_is_reloaded_from_the_outbox(
    start_relay, make_entry, mailer, monkeypatch
):
    monkeypatch.setattr(mailer_module, "MAX_WAITING", 1)
    relay = start_relay(f"SENDMAIL = {mailer}")
    relay.send_entries(
        [make_entry(Event.TERMINATED, ProcId=proc, JobNotification=ALWAYS) for proc in range(3)]
    )
    assert await relay.drain_deliveries() == [1, 2, 3]
    assert len(read_messages(mailer)) == 3


def test_mail_is_sent_after_a_crash(mailer):
    working_script = mailer.read_text()
    mailer.write_text('#!/bin/sh\n: >"$0-started"\nwhile [ -e "$0-started" ]; do sleep 0.05; done\n')
    marker = mailer.with_name("mailer-started")
    with Pool(config={"SENDMAIL": str(mailer)}) as pool:
        pool.client.submit({"executable": "/bin/true", "notification": "complete"})
        wait_until(marker.exists)
        mailer.unlink()
        mailer.write_text(working_script)
        mailer.chmod(0o755)
        pool.restart()
        marker.unlink()
        wait_until(lambda: "Condor Job 1.0" in "".join(read_messages(mailer)))
    assert len(read_messages(mailer)) == 1


async def test_a_missing_mailer_is_reported_once_for_an_entry(start_relay, make_entry, caplog):
    relay = start_relay()
    relay.send_entries([make_entry(Event.TERMINATED, ProcId=list(range(9)), JobNotification=ALWAYS)])
    await relay.drain_deliveries()
    assert caplog.messages == ["No mail sent about 9 jobs: neither SENDMAIL nor MAIL names a program"]


async def test_blocked_mailers_are_limited_asynchronous_and_killed(
    start_relay, make_entry, mailer, caplog, mock_clock, poll_until
):
    mailer.write_text('#!/bin/sh\n: >"$0.$$"\nexec sleep 600\n')
    relay = start_relay(f"SENDMAIL = {mailer}")
    await relay.send_entries(
        [make_entry(Event.TERMINATED, ProcId=list(range(50)), JobNotification=ALWAYS)]
    ).wait()
    assert await relay.flush_and_collect() == []
    await poll_until(lambda: len(read_messages(mailer)) == mailer_module.MAX_MAILERS)
    mock_clock.jump(mailer_module.MAILER_TIMEOUT)
    await poll_until(lambda: len(read_messages(mailer)) == 2 * mailer_module.MAX_MAILERS)
    assert caplog.text.count("Killed") == mailer_module.MAX_MAILERS


@pytest.mark.parametrize(
    ("exit_code", "failure_count", "expected_attempts"),
    [(1, 2, 3), (os.EX_NOUSER, 2, 1), (os.EX_TEMPFAIL, 99, len(mailer_module.RETRY_DELAYS) + 1)],
)
async def test_a_failed_mail_program_is_retried(
    start_relay, make_entry, mailer, monkeypatch, poll_until, exit_code, failure_count, expected_attempts
):
    monkeypatch.setattr(mailer_module, "RETRY_DELAYS", [0] * len(mailer_module.RETRY_DELAYS))
    mailer.write_text(f'{mailer.read_text()}set -- "$0".*\n[ $# -gt {failure_count} ] || exit {exit_code}\n')
    relay = start_relay(f"SENDMAIL = {mailer}")
    relay.send_entries([make_entry(Event.TERMINATED, JobNotification=ALWAYS)])
    await poll_until(lambda: relay.get_mail_progress() == [[2, 0]])
    assert len(read_messages(mailer)) == expected_attempts


async def test_a_stop_leaves_failed_mail_in_the_outbox(start_relay, make_entry, mailer):
    mailer.write_text("#!/bin/sh\nexit 1\n")
    relay = start_relay(f"SENDMAIL = {mailer}")
    relay.send_entries([make_entry(Event.TERMINATED, JobNotification=ALWAYS)])
    assert await relay.drain_deliveries() == []
    assert relay.get_mail_progress() == [[2, 0], [1, 0]]
