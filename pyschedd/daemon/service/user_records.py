"""User records: what administrators have stored about each user, with the counts of the user's jobs."""

import logging
import sys
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import trio

from pyschedd.classad.cells import is_attribute_name, override_attributes, to_lowercase_keys
from pyschedd.classad.expression import compile_cell
from pyschedd.classad.values import is_true
from pyschedd.common.errors import RefusedError
from pyschedd.daemon.service import reads
from pyschedd.daemon.service.schedd import Schedd
from pyschedd.queue import job_counts
from pyschedd.queue.access import Caller
from pyschedd.queue.history import HistorySearch
from pyschedd.queue.projection import Projection
from pyschedd.queue.schema import Status
from pyschedd.queue.selection import Selector
from pyschedd.queue.transaction import Transaction
from pyschedd_protocol.ad_frame import Ad, Cell

logger = logging.getLogger(__name__)

ACTIONS = ("add", "enable", "disable", "edit", "remove")
MAX_STORED_BYTES = 4 << 20  # of all records, which are written together
_USERS_RECORD = "users"  # the store's record: the stored attributes by account name
_TOTAL_NAMES = {Status.COMPLETED: "TotalCompletedJobs", Status.REMOVED: "TotalRemovedJobs"}
_NO_JOBS = job_counts.sum_counts([])


class UserChange(NamedTuple):
    """One of `ACTIONS`, on the user `name`, or else on those that match `constraint`."""

    action: str
    name: str
    constraint: Cell
    attributes: Mapping[str, Cell]
    reason: str | None = None


def require_enabled_user(schedd: Schedd, name: str, records: Mapping[str, Any]) -> None:
    """Raise RefusedError if the store's `records` say that the user `name` may not submit."""
    if (users := records.get(_USERS_RECORD)) and not (user := users.get(name, {})).get("Enabled", 1):
        reason = f" : {user['DisableReason']}" if "DisableReason" in user else ""
        raise RefusedError("disabled", f"User {_get_full_name(schedd, name)} is disabled{reason}")


async def build_user_ads(schedd: Schedd) -> list[Ad]:
    """Return an ad for each user who has a stored record, or a job in the queue or the history."""
    now, stored_users = schedd.clock.now(), schedd.snapshot.records.get(_USERS_RECORD, {})
    history = reads.iter_history(
        schedd,
        HistorySearch(
            Selector(), Projection(["Owner", "JobStatus"], None, now), now, sys.maxsize, sys.maxsize
        ),
    )
    grouping = job_counts.Grouping(["Owner"], now)
    for block in schedd.jobs.blocks:
        grouping.add_block(block, block.make_full_mask())
        await trio.lowlevel.checkpoint()
    counts = {str(group.values[0]): group.counts for group in grouping.get_groups()}
    totals: defaultdict[str, Counter[Cell]] = defaultdict(Counter)
    for frame in history:
        if frame:
            pairs = Counter(zip(frame.get_column("Owner"), frame.get_column("JobStatus"), strict=True))
            for (owner, status), count in pairs.items():
                totals[str(owner)][status] += count
        await trio.lowlevel.checkpoint()
    return [
        {"Enabled": 1, **stored_users.get(name, {})}
        | {"MyType": "Owner", "User": _get_full_name(schedd, name), "Owner": name, "OsUser": name}
        | job_counts.build_count_attributes("Num", counts.get(name, _NO_JOBS))
        | {attribute: totals[name][status] for status, attribute in _TOTAL_NAMES.items()}
        for name in sorted({*stored_users, *counts, *totals})
    ]


async def change_users(schedd: Schedd, caller: Caller, changes: Sequence[UserChange]) -> int:
    """Apply all of `changes` or none, and return how many users they selected."""
    ads = {str(ad["Owner"]): to_lowercase_keys(ad) for ad in await build_user_ads(schedd)}
    selections = [(change, _select_users(schedd, change, ads)) for change in changes]
    names_with_jobs = {name for name, ad in ads.items() if ad["numjobs"]}

    def update_records(txn: Transaction) -> None:
        users = dict(txn.draft.records.get(_USERS_RECORD, {}))
        for change, names in selections:
            for name in names:
                if change.action == "remove" and name not in names_with_jobs:
                    users.pop(name, None)
                else:
                    users[name] = _apply_change(change, users.get(name, {}))
        if len(repr(users)) > MAX_STORED_BYTES:
            raise RefusedError("too-big", f"all user records together may have {MAX_STORED_BYTES:,} bytes")
        txn.draft.records[_USERS_RECORD] = users

    await schedd.writer.run_transaction(update_records)
    for change, names in selections:
        logger.info("%s changes user records: %s %.200r", caller.name, change.action, names)
    return sum(len(names) for _, names in selections)


def _apply_change(change: UserChange, record: dict[str, Cell]) -> dict[str, Cell]:
    """As in HTCondor, removing a user who has jobs disables the user instead."""
    changes = dict(change.attributes)
    if change.action in ("add", "enable"):
        changes |= {"Enabled": 1, "DisableReason": None}
    elif change.action != "edit":
        changes |= {"Enabled": 0, "DisableReason": change.reason}
    return {name: cell for name, cell in override_attributes(record, changes).items() if cell is not None}


def _select_users(schedd: Schedd, change: UserChange, ads: Mapping[str, Ad]) -> list[str]:
    if change.action not in ACTIONS:
        raise RefusedError("invalid", f"the action must be one of {', '.join(ACTIONS)}")
    _validate_attributes(change.attributes)
    if change.constraint is not None:
        evaluate = compile_cell(change.constraint).evaluate
        return [name for name, ad in ads.items() if is_true(evaluate(ad, ad, now=schedd.clock.now()))]
    name, _, domain = change.name.partition("@")
    if not name or not name.isprintable() or " " in name:
        raise RefusedError("invalid", f"{change.name!r:.80} is not a user name")
    if domain and f"{name}@{domain}".lower() != _get_full_name(schedd, name).lower():
        raise RefusedError("invalid", f"{change.name} is not of this pool's UID_DOMAIN")
    if name not in ads and change.action != "add":
        raise RefusedError("not-found", f"there is no record of the user {name}; -add creates one")
    return [name]


def _validate_attributes(attributes: Mapping[str, Cell]) -> None:
    reserved_names = {"mytype", "user", "owner", "osuser", "enabled", "disablereason"}
    count_names = (*job_counts.build_count_attributes("Num", _NO_JOBS), *_TOTAL_NAMES.values())
    reserved_names.update(map(str.lower, count_names))
    for name, cell in attributes.items():
        if not isinstance(name, str) or not is_attribute_name(name) or name.lower() in reserved_names:
            raise RefusedError("invalid", f"{name!r:.80} cannot be set in a user record")
        if name.lower() == "maxjobsrunning":
            raise RefusedError("invalid", "MaxJobsRunning is not supported; use condor_userprio -setceiling")
        if not isinstance(cell, bytes | str | int | float | None):
            raise RefusedError("invalid", f"the value of {name} is not a cell")
        compile_cell(cell)


def _get_full_name(schedd: Schedd, name: str) -> str:
    return f"{name}@{schedd.settings.get_text('UID_DOMAIN')}"
