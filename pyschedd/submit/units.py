"""Sizes, such as `512`, `1.5G` or `2 GiB`. Every unit is a power of 1024."""

_UNITS = {
    letter + ending: 1024**power for power, letter in enumerate("kmgt", 1) for ending in ("", "b", "ib")
}


def parse_size(text: str, base: int) -> int | None:
    """Return the size in `text` in units of `base` bytes, rounded up, or None if `text` is not a size."""
    text = text.strip().removeprefix("+")
    unit = text.lstrip("0123456789.")
    integer_part, _, fraction = text.removesuffix(unit).partition(".")
    scale = _UNITS.get(unit.strip().lower()) if unit else base
    if not scale or not (integer_part + fraction).isdigit() or len(integer_part) > 18:
        return None
    # HTCondor reads three decimals, and drops what is less than a byte.
    size = int(integer_part + fraction[:3].ljust(3, "0")) * scale // 1000
    rounded = -(-size // base)
    return rounded if rounded < 2**63 else None
