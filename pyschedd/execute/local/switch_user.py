"""Switches a local starter to the job owner's user and groups. No other module changes a process's user."""

import os
import pwd
from typing import NamedTuple

from pyschedd.common.constants import HoldCode
from pyschedd.execute.job_ad import JobAd

CHECKPOINT_DIRECTORY = "sandboxes"  # in SPOOL: UID/CLUSTER.PROC holds a job's files between its runs


class StarterDirectories(NamedTuple):
    """The directories that belong to a local starter's user."""

    slot: str
    checkpoints: str
    home: str


def switch_to_owner(job: JobAd, slot_directory: str) -> StarterDirectories:
    """Create the starter's directories and, under root, permanently switch to the owner's user id and
    groups.

    From then on the kernel enforces the owner's permissions on the job's paths.
    """
    account = _get_account(job)
    uid, gid = (account.pw_uid, account.pw_gid) if account else (os.geteuid(), os.getegid())
    is_other_user = uid != os.geteuid()
    checkpoint_root = f"{job.options['spool']}/{CHECKPOINT_DIRECTORY}/{uid}"
    try:
        os.makedirs(slot_directory, 0o700)
        os.makedirs(checkpoint_root, 0o700, exist_ok=True)
        if account and is_other_user:
            os.chown(slot_directory, uid, gid)
            os.chown(checkpoint_root, uid, gid)
            # The owner may lack permission to traverse SPOOL.
            checkpoint_root = f"/proc/self/fd/{os.open(checkpoint_root, os.O_PATH)}"
            os.initgroups(account.pw_name, gid)
            os.setgid(gid)
            os.setuid(uid)
    except OSError as error:
        details = f"Failed to prepare to run a job in {slot_directory}: {error}"
        raise job.make_error(HoldCode.CREATE_PROCESS, error.errno, details) from None
    return StarterDirectories(slot_directory, checkpoint_root, account.pw_dir if account else "")


def _get_account(job: JobAd) -> pwd.struct_passwd | None:
    if os.geteuid() != 0:
        try:
            return pwd.getpwuid(os.geteuid())
        except KeyError:  # usual in containers
            return None
    owner = job.get("Owner", "")
    try:
        account = pwd.getpwnam(owner)
    except KeyError:
        details = f"Failed to run the job as its owner: there is no user named '{owner}'"
        raise job.make_error(HoldCode.SWITCH_USER, 0, details) from None
    # Such a job may predate PYSCHEDD_MANY_USERS, or come from an imported queue.
    if account.pw_uid == 0 and job.options["refuses_root"]:
        raise job.make_error(HoldCode.SWITCH_USER, 0, f"This pool runs no jobs as {owner}")
    return account
