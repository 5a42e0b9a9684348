"""What pools without a container runtime, and simulated ones, do with container and GPU jobs."""

import pytest

CONTAINER_JOB = {"container_image": "docker://debian", "shell": "echo text", "output": "out"}
SIMULATED = "PYSCHEDD_EXECUTOR=simulated"


def test_job_stays_idle_without_a_runtime(start_pool):
    pool = start_pool("SINGULARITY=/absent")
    assert "install Apptainer" in " ".join(pool.client.submit(CONTAINER_JOB).warnings)
    assert "install Apptainer" in " ".join(pool.run_shell("pyschedd why 1.0").stdout.split())
    assert pool.client.query(1)[0]["JobStatus"] == 1


def test_runtime_is_advertised_without_being_run(start_pool, tmp_path):
    (runtime := tmp_path / "runtime").write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\n")
    runtime.chmod(0o755)
    pool = start_pool(f"SINGULARITY={runtime}")
    assert pool.run_shell("condor_status -af HasContainer HasSIF HasDocker").stdout == "true true true\n"
    assert not (tmp_path / "ran").exists()


def test_singularity_image_without_singularity_job_gets_a_warning(start_pool):
    job = {"executable": "/bin/true", "+SingularityImage": '"a.sif"'}
    assert "SINGULARITY_JOB is false" in " ".join(start_pool().client.submit(job).warnings)
    assert not start_pool("SINGULARITY_JOB=true").client.submit(job).warnings


def test_a_common_image_is_not_in_the_input_list(start_pool):
    client = start_pool(SIMULATED).client
    job = CONTAINER_JOB | {"container_image": "osdf:///a/b.sif", "container_is_common": "true"}
    assert not client.submit(job).warnings
    assert client.wait(1, timeout=30)
    (ad,) = client.history(1)
    assert (ad["TransferInput"], ad["_x_catalog_condor_container_image"]) == ("", "osdf:///a/b.sif")


@pytest.mark.parametrize("name", ["WantDocker", "WantContainer"])
def test_a_bare_attribute_does_not_change_requirements(start_pool, name):
    client = start_pool(SIMULATED).client
    for attributes in ({}, {f"+{name}": "true"}):
        client.submit({"executable": "/bin/true", "hold": "true", **attributes})
    assert len({str(ad["Requirements"]) for ad in client.query()}) == 1


def test_knob_runs_container_jobs_on_the_host(start_pool, tmp_path):
    client = start_pool("SINGULARITY=", "PYSCHEDD_CONTAINERS_ON_HOST=true").client
    client.submit(
        "container_image = absent.sif\nexecutable = echo\ntransfer_executable = false\narguments = text\n"
        "output = out\nshould_transfer_files = yes\nqueue"
    )
    assert client.wait(1, timeout=30)
    assert (tmp_path / "out").read_text() == "text\n"


@pytest.mark.parametrize(
    ("commands", "expected"),
    [
        ({"container_image": "osdf:///a.sif", "gpus_minimum_memory": "40GB"}, "default"),
        ({"universe": "docker", "docker_image": "a", "gpus_minimum_runtime": "12.4"}, "default"),
        ({"gpus_minimum_capability": "7.0", "gpus_maximum_capability": "8.0"}, "old"),
    ],
)
def test_simulated_machines_offer_containers_and_gpu_properties(start_pool, commands, expected):
    client = start_pool(
        SIMULATED,
        "PYSCHEDD_MACHINE_old=[GPUs=1; GPUProperties=[Capability=7.5]; HasContainer=false; HasDocker=false]",
        "PYSCHEDD_MACHINE_default=[GPUs=1]",
    ).client
    assert not client.submit({"executable": "/bin/true", "request_gpus": "1", **commands}).warnings
    assert client.wait(1, timeout=30)
    assert client.history(1)[0]["LastRemoteHost"].endswith(f"@{expected}")
