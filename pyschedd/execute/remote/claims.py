"""Claims on slots, and the files from which the next daemon recovers them."""

import hashlib
import logging
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from pyschedd.classad.cells import to_lowercase_keys
from pyschedd.classad.wire import parse_ad_lines
from pyschedd.execute.interface import Assignment
from pyschedd.network.addresses import Address
from pyschedd.queue.flocking import HOME_POOL
from pyschedd.transfer.file_ops import sync_path
from pyschedd_protocol.ad_frame import Ad, Cell
from pyschedd_protocol.cedar.capabilities import Capability
from pyschedd_storage.columns import pack_value, unpack_value

logger = logging.getLogger(__name__)


_SECRET_PREFIXES = ("capability", "claimid", "childclaimids", "pairedclaimid", "transferkey", "_condor_priv")


@dataclass(eq=False, slots=True)
class Claim:
    """A claim on a slot. Only jobs of `submitter` with the concurrency `limits` may use it."""

    capability: Capability
    slot: Ad  # with names in lower case
    submitter: str = ""
    limits: Cell = None
    reserved_job_key: int | None = None  # the job that it was requested for, until its first use
    pool: str = HOME_POOL  # or an entry of FLOCK_TO
    is_known_to_startd: bool = True  # False if the collector last listed its startd without it

    @property
    def name(self) -> str:
        return str(self.slot.get("name"))

    @property
    def address(self) -> Address:
        return Address(str(self.slot.get("myaddress")))


def parse_slot_ad(lines: Iterable[str]) -> Ad:
    """Parse `lines` into an ad with lower-case names and no secrets, because jobs can read it with $$()."""
    return dict(filter(None, map(_parse_slot_line, lines)))


@lru_cache(maxsize=4096)
def _parse_slot_line(line: str) -> tuple[str, Cell] | None:
    """Most lines are equal in all slots, so the cache saves both time and memory."""
    ((name, cell),) = to_lowercase_keys(parse_ad_lines([line])).items()
    return None if name.startswith(_SECRET_PREFIXES) else (sys.intern(name), cell)


def _deduplicate_cells(ad: Ad, known_cells: dict[Cell, Cell]) -> Ad:
    """Return `ad` with the strings and expressions of `known_cells`, to which it adds its own."""
    return {
        name: known_cells.setdefault(cell, cell) if isinstance(cell, str | bytes) else cell
        for name, cell in ad.items()
    }


class ClaimStore:
    """Stores each claim in a file, with the run that last used it. The methods block."""

    def __init__(self, directory: str) -> None:
        self._directory = directory

    def save_claim(self, claim: Claim, assignment: Assignment | None) -> None:
        path = self._get_path(claim)
        run_record = assignment and [assignment.run, dict(assignment.job)]
        os.makedirs(self._directory, 0o700, exist_ok=True)
        with open(os.open(f"{path}.new", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            file.write(
                pack_value(
                    [claim.capability.text, claim.slot, claim.submitter, claim.limits, run_record, claim.pool]
                )
            )
            file.flush()
            os.fsync(file.fileno())
        os.replace(f"{path}.new", path)
        if assignment:  # Its job outlives a power cut here, and must not run again.
            sync_path(self._directory)

    def remove_claim(self, claim: Claim) -> None:
        with suppress(OSError):  # The next daemon then releases the claim again.
            os.unlink(self._get_path(claim))

    def load_claims(self) -> Iterator[tuple[Claim, Assignment | None]]:
        known_cells: dict[Cell, Cell] = {}
        for name in os.listdir(self._directory) if os.path.isdir(self._directory) else ():
            path = f"{self._directory}/{name}"
            if name.endswith(".new"):
                os.unlink(path)
                continue
            try:
                with open(path, "rb") as file:
                    text, slot, submitter, limits, run_record, *pool = unpack_value(file.read())
            except OSError, ValueError, TypeError:
                logger.error("%s is damaged, so its job will run again", path)
                os.unlink(path)
                continue
            claim = Claim(Capability(text), _deduplicate_cells(slot, known_cells), submitter, limits)
            claim.pool = pool[0] if pool else HOME_POOL  # Earlier versions stored no pool.
            run, job = run_record or (0, {})
            yield claim, run_record and Assignment(run, _deduplicate_cells(job, known_cells), claim.slot)

    def _get_path(self, claim: Claim) -> str:
        return f"{self._directory}/{hashlib.sha256(claim.capability.name.encode()).hexdigest()[:32]}"
