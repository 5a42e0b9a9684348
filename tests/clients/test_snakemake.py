import os
import subprocess
from pathlib import Path

WORKFLOW = """
rule glossary:
    input: "sea.words", "sky.words"
    output: "glossary"
    shell: "sort -u {input} >{output}"

rule words:
    input: "{poem}.txt"
    output: "{poem}.words"
    shell: "xargs -n 1 <{input} >{output}"
"""
OPTIONS = """
--executor=htcondor --htcondor-jobdir=jobs --jobs=2 --scheduler=greedy --seconds-between-status-checks=1
--default-resources getenv=True request_memory='512MB' request_disk='50MB'
"""


def test_each_workflow_step_runs_as_job(condor_pool):
    Path("Snakefile").write_text(WORKFLOW)
    Path("sea.txt").write_text("the grey sea\n")
    Path("sky.txt").write_text("the wide sky\n")
    python = os.environ["PYSCHEDD_TEST_SNAKEMAKE_PYTHON"]
    subprocess.run([python, "-m", "snakemake", *OPTIONS.split()], check=True, timeout=180)
    assert Path("glossary").read_text().split() == ["grey", "sea", "sky", "the", "wide"]
    assert [(job["ExitCode"], job["RequestMemory"]) for job in condor_pool.jobs()] == [(0, 512)] * 3
