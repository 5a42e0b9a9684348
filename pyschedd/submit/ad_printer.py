"""Job ads as condor_submit prints them for -dry-run, -dump and -verbose."""

from collections.abc import Iterable, Iterator

from pyschedd.classad.cells import cell_to_text
from pyschedd.classad.syntax_tree import get_record_sort_key
from pyschedd_protocol.ad_frame import Ad
from pyschedd_protocol.batch import Batch

_LEADING_ATTRIBUTES = ("ClusterId", "ProcId", "JobStatus")


def iter_job_ads(batches: Iterable[Batch], cluster: int, now: int) -> Iterator[Ad]:
    """Yield the ads of `batches`, with the attributes that HTCondor's condor_submit sets and that pyschedd
    leaves to the daemon.
    """
    base_ad: Ad = {"ClusterId": cluster, "Owner": b"undefined", "QDate": now, "EnteredCurrentStatus": now}
    for proc, ad in enumerate(ad for batch in batches for ad in batch.frame.iter_ads()):
        yield base_ad | ad | {"ProcId": proc}


def format_full_ad(ad: Ad) -> str:
    return "".join(f"{name} = {cell_to_text(ad[name])}\n" for name in sorted(ad, key=str.lower))


def format_titled_ad(ad: Ad) -> str:
    return f"\n** Proc {ad['ClusterId']!s}.{ad['ProcId']!s}:\n{format_full_ad(ad)}"


def format_cluster_ad(first_ad: Ad) -> str:
    return _format_attributes(first_ad, ["ClusterId"], first_ad)


def format_proc_ad(ad: Ad, first_ad: Ad) -> str:
    """Format the attributes of `ad` that differ from `first_ad`, the cluster's first job."""
    changed = [name for name in ad | first_ad if repr(ad.get(name)) != repr(first_ad.get(name))]
    return _format_attributes(ad, ["ProcId", "JobStatus"], changed)


def _format_attributes(ad: Ad, leading: list[str], others: Iterable[str]) -> str:
    names = leading + sorted(
        (name for name in others if name not in _LEADING_ATTRIBUTES), key=get_record_sort_key
    )
    return "".join(f"{name}={cell_to_text(ad.get(name))}\n" for name in names)
