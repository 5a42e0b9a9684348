"""Container jobs under a real runner and a real Apptainer."""

import functools
import http.server
import os
import signal
import tempfile
import threading
from pathlib import Path

import pytest
import trio

from harness.container_image import JOB_OWNER, build_directory_image, build_sif_image, find_apptainer
from pyschedd.execute.interface import EndReason
from pyschedd.execute.local import processes


@pytest.fixture(scope="module")
def image():
    with tempfile.TemporaryDirectory() as directory:
        Path(directory).chmod(0o755)
        yield build_directory_image(Path(directory, "image"))


@pytest.fixture(scope="module")
def sif_image(image):
    return build_sif_image(image.with_suffix(".sif"), image)


@pytest.fixture
def runner(shared_harness):
    """A harness whose jobs belong to an ordinary user. `configure` adds knobs to the runtime's."""
    runtime = find_apptainer()
    shared_harness.configure = lambda text="": shared_harness.load_config(f"SINGULARITY = {runtime}\n{text}")
    shared_harness.configure()
    shared_harness.start_job = functools.partial(
        shared_harness.start_job, Owner=JOB_OWNER.pw_name, TransferExecutable=False
    )
    return shared_harness


def build_transfer_attributes(source):
    """Return the attributes that submission sets for the transferred image `source`."""
    return {
        "ContainerImage": str(source).rpartition("/")[2],
        "ContainerImageFullPath": str(source),
        "TransferInput": f"input,{source}",
        "ShouldTransferFiles": "YES",
    }


@pytest.mark.parametrize("image_fixture", ["image", "sif_image"])
async def test_job_runs_in_its_image_with_its_files(runner, request, image_fixture):
    runner.write_file("input", "data\n")
    attributes = build_transfer_attributes(request.getfixturevalue(image_fixture))
    end = await runner.run_job("cat /etc/os-release input >result; echo text >&2; exit 255", **attributes)
    assert (end.reason, end.attributes.get("ExitCode")) == (EndReason.EXITED, 255), end
    assert runner.read_file("result") == "ID=tiny\ndata\n"
    assert runner.read_file("err") == "text\n"
    assert runner.list_files() == {"input", "result", "out", "err"}


async def test_image_is_downloaded_from_a_url(runner, sif_image):
    runner.write_file("input")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=sif_image.parent)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            url = f"http://127.0.0.1:{server.server_port}/{sif_image.name}"
            end = await runner.run_job("cat /etc/os-release", **build_transfer_attributes(url))
        finally:
            server.shutdown()
    assert end.reason is EndReason.EXITED, end.attributes["HoldReason"]
    assert runner.read_file("out") == "ID=tiny\n"


async def test_paths_and_environment_follow_the_target_directory(runner, image):
    runner.write_file("input")
    runner.write_file("job", '#!/bin/sh\necho "$0 $PWD $HOME $_CONDOR_JOB_AD $TEXT $CUDA_VISIBLE_DEVICES"\n')
    end = await runner.run_job(
        Cmd="job",
        TransferExecutable=True,
        ContainerTargetDir="/srv",
        Environment="'TEXT=a,b $(id) \"c'",
        slot={"Name": "slot1@here", "TotalGPUs": 1, "AssignedGPUs": "CUDA1"},
        **build_transfer_attributes(image),
    )
    assert runner.read_file("out") == '/srv/job /srv /srv /srv/.job.ad a,b $(id) "c 1\n', end


async def test_job_without_transfer_sees_only_its_own_files(runner, image):
    directory = runner.work_directory / "a,b:c"
    runner.write_file("a,b:c/input", "data\n")
    directory.chmod(0o777)
    runner.write_file("unlisted")
    executable = runner.write_file("job", "#!/bin/sh\ncat input /etc/os-release; ls ..\n", 0o755)
    end = await runner.run_job(
        Cmd=str(executable), TransferExecutable=True, Iwd=str(directory), ContainerImage=str(image)
    )
    assert runner.read_file("a,b:c/out").split() == ["data", "ID=tiny", "a,b:c", "job"], end


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({"Cmd": "echo"}, "/etc/os-release\n"),  # also a shell built-in
        ({"Cmd": ""}, "entry point: /etc/os-release\n"),
        ({"Cmd": "cat", "WantDocker": True}, "entry point: cat /etc/os-release\n"),
        ({"Cmd": "cat", "WantDocker": True, "DockerOverrideEntrypoint": True}, "ID=tiny\n"),
    ],
)
async def test_entry_point(runner, image, attributes, expected):
    await runner.run_job(Arguments="/etc/os-release", ContainerImage=str(image), **attributes)
    assert runner.read_file("out") == expected


async def test_docker_image_is_passed_to_the_runtime_as_a_url(runner):
    runtime = runner.write_file("runtime", '#!/bin/sh\nprintf "%s\\n" "$@"\n', 0o755)
    runner.load_config(f"SINGULARITY = {runtime}\nSINGULARITY_USE_LAUNCHER = false")
    await runner.run_job(Cmd="cat", DockerImage="debian:13")
    assert runner.read_file("out").splitlines()[-2:] == ["docker://debian:13", "cat"]


@pytest.mark.parametrize(("value", "expected"), [("True", False), ("false", True), ("Auto", True)])
async def test_knob_selects_a_pid_namespace(runner, image, value, expected):
    runner.configure(f"SINGULARITY_USE_PID_NAMESPACES = {value}")
    script = f"if [ -d /proc/{os.getpid()} ]; then echo True; else echo False; fi"
    await runner.run_job(script, ContainerImage=str(image))
    assert runner.read_file("out") == f"{expected}\n"


async def test_job_in_a_pid_namespace_is_signalled(runner, image):
    runner.configure("SINGULARITY_USE_PID_NAMESPACES = true")
    script = "trap 'echo received; exit' USR1; touch ready; while sleep 0.05; do :; done"
    run = await runner.start_and_wait(script, until="ready", ContainerImage=str(image))
    runner.executor.stop_run(run, "SIGUSR1", 30)
    assert (await runner.wait_for_end(run)).reason is EndReason.STOPPED
    assert runner.read_file("out") == "received\n"


async def test_docker_network_none_leaves_only_loopback(runner, image):
    await runner.run_job("cat /proc/net/dev", ContainerImage=str(image), DockerNetworkType="none")
    assert "lo:" in runner.read_file("out")
    assert "eth" not in runner.read_file("out")


async def test_configuration_selects_the_image_and_mounts(runner, image):
    runner.write_file("data/file", "mounted\n")
    runner.configure(
        "SINGULARITY_JOB = !isUndefined(TARGET.SingularityImage)\n"
        f'SINGULARITY_BIND_EXPR = "/absent {runner.work_directory}/data:/data:ro"\n'
        "SINGULARITY_EXTRA_ARGUMENTS = --env EXTRA=1"
    )
    await runner.run_job("cat /etc/os-release /data/file; echo $EXTRA", SingularityImage=str(image))
    assert runner.read_file("out") == "ID=tiny\nmounted\n1\n"
    await runner.run_job("cat /etc/os-release")
    assert runner.read_file("out") == await trio.Path("/etc/os-release").read_text()


async def test_job_is_suspended_resumed_and_signalled(runner, image):
    script = "trap 'echo received; exit' USR1; echo $$ >pid; touch ready; while sleep 0.05; do :; done"
    run = await runner.start_and_wait(script, until="ready", ContainerImage=str(image))
    (process,) = runner.read_processes("pid")
    runner.executor.suspend_run(run)
    await runner.wait_until(lambda: processes.get_process(process.pid).state in "TD")
    runner.executor.resume_run(run)
    runner.executor.stop_run(run, "SIGUSR1", 30)
    assert (await runner.wait_for_end(run)).reason is EndReason.STOPPED
    assert runner.read_file("out") == "received\n"


async def test_exit_by_signal_and_usage_are_reported(runner, image):
    end = await runner.run_job("sleep 0.3; kill -TERM $$", ContainerImage=str(image))
    assert end.attributes["ExitSignal"] == signal.SIGTERM
    assert end.attributes["ResidentSetSize"] > 0


async def test_failure_to_start_holds_the_job(runner, image):
    end = await runner.run_job("true", ContainerImage="absent.sif")
    assert end.reason is EndReason.FAILED
    assert "absent.sif: no such file" in end.attributes["HoldReason"]
    end = await runner.run_job(Cmd="/bin/absent", ContainerImage=str(image))
    assert "it has no executable /bin/absent" in end.attributes["HoldReason"]


async def test_job_never_runs_on_the_host_by_default(harness):
    harness.load_config("SINGULARITY =")
    end = await harness.run_job("touch ran", ContainerImage="a.sif")
    assert "install Apptainer" in end.attributes["HoldReason"]
    assert not harness.list_files()
