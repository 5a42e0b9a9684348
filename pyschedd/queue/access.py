"""The caller of a request: permissions, attribute visibility and memory quota."""

from collections.abc import Collection
from dataclasses import dataclass

from pyschedd.common.errors import RefusedError
from pyschedd.queue.memory_quota import ConnectionMemoryUsage
from pyschedd.queue.secret_attributes import select_secret_attributes
from pyschedd.queue.url_secrets import build_url_redactions
from pyschedd_storage import masks
from pyschedd_storage.block import Block
from pyschedd_storage.masks import Mask
from pyschedd_storage.table import Table


@dataclass(frozen=True, slots=True)
class Caller:
    name: str
    is_super: bool = False
    hidden_attributes: frozenset[str] = frozenset()  # of others' jobs, in lower case; empty: no restriction
    may_submit: bool = True
    memory_usage: ConnectionMemoryUsage | None = None  # None: no memory limit
    may_read_secrets: bool = False  # true only for the daemon itself
    owns_pool: bool = False  # The owner of a personal pool administers it, even if not a super user.
    token_attributes: tuple[tuple[str, str], ...] = ()  # the AuthToken* attributes of the caller's new jobs

    def filter_modifiable(self, block: Block, mask: Mask) -> Mask:
        return mask if self.is_super else masks.intersect_masks(mask, get_owner_mask({self.name}, block))

    def require_super_user(self, purpose: str) -> None:
        if not (self.is_super or self.owns_pool):
            raise RefusedError("denied", f"only a queue super user may {purpose}, and {self.name} is none")

    def redact_block(self, block: Block) -> Block:
        """Return `block` without the attributes hidden from this caller, and the secrets of others' URLs.

        Apply it before any display or evaluation.
        """
        visible = block
        if not self.may_read_secrets and (secret_names := block.compute_cached(_find_secret_attributes)):
            visible = block.with_changes(dict.fromkeys(secret_names))
        if not self.hidden_attributes or 0 not in (owned_mask := get_owner_mask({self.name}, block)):
            return visible
        redactions = block.compute_cached(build_url_redactions)
        changes = {name: cells for name, cells in redactions.items() if visible.has_attribute(name)}
        changes |= dict.fromkeys(filter(block.has_attribute, self.hidden_attributes))
        return visible.with_changes(changes, masks.invert_mask(owned_mask)) if changes else visible

    def charge_received_bytes(self, holder: object, size: int) -> None:
        """Record that `holder` buffers `size` bytes of this caller's incomplete request."""
        if self.memory_usage:
            self.memory_usage.set_received(holder, size)

    def charge_staged_block(self, holder: object, block: Block) -> None:
        """Check that this caller may submit, and charge `block`, which `holder` stages, to their quota."""
        if not self.may_submit:
            raise RefusedError("denied", f"this pool runs no jobs as {self.name}; submit as an ordinary user")
        if self.memory_usage:
            self.memory_usage.add_staged(holder, block)

    def check_memory_quota(self, *tables: Table) -> None:
        """Check this caller's jobs in `tables` against the quota.

        Call it after a change that may add or grow jobs.
        """
        if self.memory_usage:
            self.memory_usage.check_queued(self.name, tables)


DAEMON_CALLER = Caller("", is_super=True, may_read_secrets=True)  # for the daemon's own reads


def _find_secret_attributes(block: Block) -> tuple[str, ...]:
    return select_secret_attributes(tuple(block.original_names))


def get_owner_mask(users: Collection[str], block: Block) -> Mask:
    """Return the mask of the jobs that belong to `users`, who are named with or without their domain."""
    mask = block.get_column("owner").find_matching_rows(users.__contains__)
    if any("@" in user for user in users):
        mask = masks.union_masks(mask, block.get_column("user").find_matching_rows(users.__contains__))
    return mask
