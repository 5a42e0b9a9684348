"""Implements `manifest`: records a job's environment, and its files before and after it runs."""

import os
from collections.abc import Mapping
from functools import partial

from pyschedd.execute.job_ad import JobAd
from pyschedd.execute.local.sandbox import Sandbox
from pyschedd.transfer.plan import get_manifest_directory


def write_manifest(job: JobAd, sandbox: Sandbox, name: str, environment: Mapping[str, str] = {}) -> None:
    """If `job` has a manifest, write the listing `name` to it, and `environment` unless that is empty."""
    if not (directory := get_manifest_directory(job)):
        return
    directory = os.path.join(sandbox.cwd, directory)
    os.makedirs(directory, 0o700, exist_ok=True)
    lines_by_name = {name: sorted(os.listdir(sandbox.cwd))}
    if environment:
        lines_by_name["environment"] = [f"{variable}={value}" for variable, value in environment.items()]
    for file_name, lines in lines_by_name.items():
        # The environment may hold secrets, and the output transfer keeps the mode.
        with open(f"{directory}/{file_name}", "wb", opener=partial(os.open, mode=0o600)) as file:
            file.writelines(os.fsencode(f"{line}\n") for line in lines)
