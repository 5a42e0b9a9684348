"""Lazily built ads, for callers that pass on a full ad but usually read only a few attributes."""

from collections.abc import Callable, Iterator, Mapping

from pyschedd.classad.ad import Ad
from pyschedd.classad.cells import to_lowercase_keys
from pyschedd_protocol.ad_frame import Cell

type Layers = tuple[dict[str, Cell], dict[str, Cell]]


class LazyAd(Mapping[str, Cell]):
    """An ad with original-case names, built by `build_cells` on first use.

    Evaluation uses only `lowercase_ad`.
    """

    __slots__ = ("_build_cells", "_cells", "lowercase_ad")

    def __init__(self, lowercase_ad: Ad, build_cells: Callable[[], dict[str, Cell]]) -> None:
        self.lowercase_ad = lowercase_ad
        self._build_cells = build_cells
        self._cells: dict[str, Cell] | None = None

    def __getitem__(self, name: str) -> Cell:
        return self.get_cells()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.get_cells())

    def __len__(self) -> int:
        return len(self.get_cells())

    def get_cells(self) -> dict[str, Cell]:
        if self._cells is None:
            self._cells = self._build_cells()
        return self._cells


class LayeredAd:
    """A `lowercase_ad` that can give its full ad in two layers."""

    __slots__ = ()

    def get_layers(self) -> Layers:
        raise NotImplementedError


def split_layers(ad: Mapping[str, Cell]) -> Layers:
    """Return `ad` as cells that other ads may share, as the same object, and cells that are added to them."""
    if type(ad) is LazyAd and isinstance(ad.lowercase_ad, LayeredAd):
        return ad.lowercase_ad.get_layers()
    return to_dict(ad), {}


def to_dict(ad: Mapping[str, Cell]) -> dict[str, Cell]:
    """Return the cells of `ad`, which must not be changed. For a LazyAd, this is far faster than `dict`."""
    return ad.get_cells() if type(ad) is LazyAd else dict(ad)


def to_lowercase_ad(ad: Mapping[str, Cell]) -> Ad:
    return ad.lowercase_ad if type(ad) is LazyAd else to_lowercase_keys(ad)
