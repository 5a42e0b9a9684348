"""The interface of an ad, as evaluation reads it."""

from typing import Protocol

from pyschedd_protocol.ad_frame import Cell


class Ad(Protocol):
    def get(self, name: str, /) -> Cell:
        """Return the attribute with the lower-case `name`, or None."""
