import shutil
from pathlib import Path

from harness.container_image import build_directory_image, find_apptainer


def test_container_job_runs_on_a_real_startd(real_pool, join_pool, tmp_path):
    image = build_directory_image(tmp_path / "image")
    (image / "bin").unlink()  # HTCondor transfers no symbolic link to a directory.
    shutil.copytree(image / "usr/bin", image / "bin")
    # The execute directory is below /tmp, which the container replaces.
    with real_pool(f"SINGULARITY={find_apptainer()}", "SINGULARITY_TARGET_DIR=/srv") as pool:
        access_point = join_pool(pool)
        access_point.submit_script("cat /etc/os-release >result", "container_image = image")
        assert access_point.wait_for_history("ExitCode") == ["0"]
    assert Path("result").read_text() == "ID=tiny\n"
