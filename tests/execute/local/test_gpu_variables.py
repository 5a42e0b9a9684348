"""The variables that name a job's GPUs, from detection to the job's environment."""

import os

import pytest

UUIDS = [f"GPU-{digit * 8}-aaaa-bbbb-cccc-{digit * 12}" for digit in "12"]


@pytest.mark.parametrize(
    ("gpu_count", "knobs", "expected"),
    [
        (2, [], [",".join(UUIDS)] * 2),
        (1, ["SLOT_TYPE_0_PARTITIONABLE=false", "START=SlotID == 2"], [UUIDS[1]] * 2),
        (0, [], ["10000", "none"]),
        (2, ["AUTO_SET_NVIDIA_VISIBLE_DEVICES=false"], ["GPU-11111111,GPU-22222222"]),
    ],
)
def test_job_sees_its_gpus_by_full_uuid(start_pool, tmp_path, monkeypatch, gpu_count, knobs, expected):
    lines = "".join(f"echo {index}, {uuid}, Tesla T4, 7.5, 15360\n" for index, uuid in enumerate(UUIDS))
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{lines}")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    client = start_pool(*knobs).client
    description = {
        "executable": "/usr/bin/printenv",
        "arguments": "CUDA_VISIBLE_DEVICES NVIDIA_VISIBLE_DEVICES",
    }
    job = client.submit(description | {"request_gpus": gpu_count, "output": "out"})
    assert client.wait(job, timeout=30)
    assert (tmp_path / "out").read_text().split() == expected
