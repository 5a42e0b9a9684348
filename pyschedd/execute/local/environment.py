"""The environment that HTCondor gives a job."""

import functools
import os
import re

from pyschedd.classad.expression import compile_cell
from pyschedd.classad.job_arguments import QuotingError, get_job_environment
from pyschedd.common.constants import SCHEDULER, VANILLA, HoldCode
from pyschedd.common.errors import RunError
from pyschedd.execute.chirp.requests import requests_chirp
from pyschedd.execute.job_ad import JobAd
from pyschedd.execute.local.credentials import TOKEN_DIRECTORY
from pyschedd.transfer.names import JOB_AD, MACHINE_AD, WRAPPER_FAILURE
from pyschedd_protocol import chirp

_SCRATCH_VARIABLES = ("_CONDOR_SCRATCH_DIR", "TMPDIR", "TEMP", "TMP")
_CACHE_VARIABLES = ("APPTAINER_CACHEDIR", "SINGULARITY_CACHEDIR")
_SCRATCH_PLACEHOLDER = "#CoNdOrScRaTcHdIr#"
# NAME, or NAME=/pattern/replacement/ with any delimiter instead of the slash.
_RESOURCE_RULE = re.compile(r"(\w+)(?:\s*=\s*(\S)(.*?)\2(.*?)\2)?")
_GPU_UUIDS = b"evalInEachContext(DeviceUuid,AvailableGPUs)"


def build_job_environment(job: JobAd, scratch: str, cwd: str, home: str) -> dict[str, str]:
    options = job.options
    variables = {}
    if job.universe != VANILLA and options["config"]:
        variables["CONDOR_CONFIG"] = options["config"]
    try:
        job_variables = get_job_environment(job.get_strings("Environment", "Env", "EnvDelim"))
    except QuotingError, RunError:
        # Their messages quote the value, and other users can read a hold reason.
        details = "The job's Environment must be a string of NAME=VALUE entries, with balanced quotes"
        raise job.make_error(HoldCode.CREATE_PROCESS, 0, details) from None
    if job.universe == SCHEDULER:
        return variables | job_variables | {"CONDOR_ID": job.id, "_CONDOR_JOB_AD": f"{scratch}/{JOB_AD}"}
    if home and options["sets_home"]:
        variables["HOME"] = home
    for name, value in (options["environment"] | job_variables).items():
        variables[name] = value.replace(_SCRATCH_PLACEHOLDER, scratch)
    variables |= dict.fromkeys(_SCRATCH_VARIABLES + _CACHE_VARIABLES, scratch)
    variables |= {
        "BATCH_SYSTEM": "HTCondor",
        "_CONDOR_JOB_AD": f"{scratch}/{JOB_AD}",
        "_CONDOR_MACHINE_AD": f"{scratch}/{MACHINE_AD}",
        "_CONDOR_JOB_IWD": cwd,
        "_CONDOR_JOB_PIDS": "",
        "_CONDOR_SLOT": job.slot_name.partition("@")[0] if job.slot else "",
    }
    if options["wrapper"]:
        variables["_CONDOR_WRAPPER_ERROR_FILE"] = f"{scratch}/{WRAPPER_FAILURE}"
    if proxy := job.get("X509UserProxy", ""):
        variables["X509_USER_PROXY"] = f"{scratch}/{os.path.basename(proxy)}"
    if job.get("OAuthServicesNeeded", ""):
        variables["_CONDOR_CREDS"] = f"{scratch}/{TOKEN_DIRECTORY}"
    if requests_chirp(job):
        variables[chirp.CONFIG_VARIABLE] = f"{scratch}/{chirp.CONFIG_FILE}"
        variables["_CONDOR_BIN"] = options["bin"]
    if isinstance(cpus := job.slot.get("cpus"), int | float) and cpus >= 1:
        count = str(int(cpus))
        variables |= {name: count for name in options["thread_variables"].split() if not variables.get(name)}
    return variables | _get_resource_variables(job) | _get_gpu_uuid_variables(job)


def _get_gpu_uuid_variables(job: JobAd) -> dict[str, str]:
    """Return variables that list the slot's GPUs by full UUID, since CUDA rejects a list of short ids."""
    if not job.slot.get("totalgpus") or not job.options["sets_gpu_uuids"]:
        return {}
    uuids = compile_cell(_GPU_UUIDS).evaluate(job.slot, now=job.now) if job.slot.get("assignedgpus") else None
    if not isinstance(uuids, list) or not all(isinstance(uuid, str) for uuid in uuids):
        return {"NVIDIA_VISIBLE_DEVICES": "none"}
    devices = ",".join(
        uuid if uuid.startswith(("GPU-", "MIG-")) else f"GPU-{uuid}" for uuid in map(str, uuids)
    )
    return {"NVIDIA_VISIBLE_DEVICES": devices, "CUDA_VISIBLE_DEVICES": devices}


def _get_resource_variables(job: JobAd) -> dict[str, str]:
    rules = job.options["resource_variables"]
    variables = {}
    if job.slot.get("totalgpus"):
        # A job that asked for no GPU must see none.
        variables = {rule[1]: "10000" for rule in _RESOURCE_RULE.finditer(rules["gpus"])}
    for name in _find_assigned_names(tuple(job.original_slot)):
        if isinstance(assigned := job.original_slot[name], str) and assigned:
            variables[f"_CONDOR_{name}"] = assigned
            for rule in _RESOURCE_RULE.finditer(rules.get(name.removeprefix("Assigned").lower(), "")):
                variables[rule[1]] = ",".join(
                    _apply_resource_rule(rule, item.strip()) for item in assigned.split(",")
                )
    return variables


@functools.lru_cache(maxsize=8)
def _find_assigned_names(names: tuple[str, ...]) -> list[str]:
    return [name for name in names if name.startswith("Assigned")]


def _apply_resource_rule(rule: re.Match[str], item: str) -> str:
    if not rule[3]:
        return item
    return re.sub(rule[3], re.sub(r"\$(\d)", r"\\g<\1>", rule[4]), item, count=1)
