"""Describes a running job to condor_ssh_to_job."""

import json
import os
import tempfile
from collections.abc import Mapping

from pyschedd.classad.values import is_true
from pyschedd.common.shell_session import FILE_PREFIX, SessionSpec
from pyschedd.execute.job_ad import JobAd
from pyschedd.execute.local.container import Container
from pyschedd.execute.local.orphan_cleanup import TOKEN_VARIABLE
from pyschedd.execute.local.sandbox import Sandbox


def write_session_spec(
    job: JobAd, sandbox: Sandbox, container: Container | None, environment: Mapping[str, str], job_pid: int
) -> str:
    """Write the `SessionSpec` of `job` beside its scratch directory, and return the path. Raises OSError."""
    if not is_true(job.evaluate_knob(job.options["allows_shell"])):
        raise PermissionError(0, "ENABLE_SSH_TO_JOB is not true for this job")
    variables = {name: value for name, value in environment.items() if name != TOKEN_VARIABLE}
    variables["_CONDOR_JOB_PIDS"] = str(job_pid)
    spec = SessionSpec(
        cwd=sandbox.cwd,
        environment=container.build_environment(variables) if container else variables,
        container_prefix=container.build_exec_prefix() if container else [],
        marker_prefix=f"{sandbox.scratch}/.condor_ssh_to_job_",
        slot_name=job.slot_name,
        job_pid=job_pid,
        is_interactive=job.get("InteractiveJob", False),
    )
    descriptor, path = tempfile.mkstemp(prefix=FILE_PREFIX, dir=os.path.dirname(sandbox.scratch))
    with open(descriptor, "w", encoding="ascii") as file:
        json.dump(spec, file)
    return path
