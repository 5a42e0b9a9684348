"""A run's measured sizes as attributes, the same from every executor."""

from pyschedd_protocol.ad_frame import Cell

_MEMORY_USAGE = b"((ResidentSetSize + 1023) / 1024)"


def build_size_attributes(name: str, kib: Cell) -> dict[str, Cell]:
    """Return `name` and `name`_RAW. Measurements are not rounded, so that policy sees the actual usage."""
    return {name: kib, f"{name}_RAW": kib}


def build_memory_attributes(resident_kib: Cell, image_kib: Cell) -> dict[str, Cell]:
    """Return the memory attributes. If `image_kib` was not measured, the submitted ImageSize is kept."""
    attributes = build_size_attributes("ResidentSetSize", resident_kib) | {"MemoryUsage": _MEMORY_USAGE}
    return attributes | build_size_attributes("ImageSize", image_kib) if image_kib else attributes
