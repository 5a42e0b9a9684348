"""condor_q's autocluster, factory and job set views, whose ads are aggregated from groups of jobs."""

from pyschedd.classad.cells import cell_from_text
from pyschedd.common.constants import HELD, IDLE, RUNNING, TRANSFERRING_OUTPUT
from pyschedd.tools.output.printf import PrintfFormat
from pyschedd.tools.output.renderers import STYLES, build_date_column, format_unknown
from pyschedd.tools.output.table import Column, Table
from pyschedd.tools.queue_views.batches import (
    MATERIALIZATION_ATTRIBUTES,
    count_materialized_jobs,
    merge_cluster_groups,
)
from pyschedd.tools.queue_views.jobs import JobTable, build_integer_column
from pyschedd.tools.queue_views.local_ads import make_selector_predicate
from pyschedd.tools.queue_views.sources import DaemonSource, JobSource
from pyschedd_protocol.ad_frame import Cell

_REQUESTS = ("AutoClusterId", "JobUniverse", "RequestCpus", "RequestMemory", "RequestDisk", "RequestGPUs")
_EXPRESSIONS = ("Requirements", "Rank")
_FACTORY_ATTRIBUTES = (
    "ClusterId",
    "Owner",
    "JobBatchName",
    "QDate",
    "TotalSubmitProcs",
    *MATERIALIZATION_ATTRIBUTES,
)


def build_autocluster_ads(source: JobSource) -> list[dict[str, Cell]]:
    """Build an ad for each set of jobs with the same resource requests, Requirements and Rank."""
    ads = []
    groups = source.read_groups([*_REQUESTS, *[f"unparse({name})" for name in _EXPRESSIONS]])
    for values, counts, _, _ in groups:
        texts = values[len(_REQUESTS) :]
        cells = [cell_from_text(text) if text and type(text) is str else None for text in texts]
        ad = dict(zip(_REQUESTS + _EXPRESSIONS, values[: len(_REQUESTS)] + cells, strict=True))
        ads.append(ad | {"JobCount": sum(counts)})
    return ads


def build_autocluster_table() -> Table:
    universe = STYLES["JOB_UNIVERSE"].build_column(
        "UNIVERSE", "JobUniverse", -8, truncates=True, missing=format_unknown(8)
    )
    requests = {"CPUS": "RequestCpus", "MEMORY": "RequestMemory", "    DISK": "RequestDisk"}
    return Table(
        [
            build_integer_column("   ID", "AutoClusterId"),
            build_integer_column("COUNT", "JobCount"),
            universe,
            *[
                build_integer_column(heading, name, format_unknown(len(heading)))
                for heading, name in requests.items()
            ],
            PrintfFormat("%r").build_column("Requirements", "REQUIREMENTS"),
        ]
    )


def build_factory_ads(source: JobSource) -> list[dict[str, Cell]]:
    """Build an ad for each cluster that uses late materialization."""
    ads = []
    for cluster in merge_cluster_groups(source.read_groups(_FACTORY_ATTRIBUTES)):
        values, counts, _, _ = cluster
        ad = dict(zip(_FACTORY_ATTRIBUTES, values, strict=True))
        total = ad["TotalSubmitProcs"]
        ad["JobMaterializeNextProcId"] = count_materialized_jobs(cluster, total if type(total) is int else 0)
        ad |= {"JobsPresent": sum(counts), "JobsIdle": counts[IDLE], "JobsHeld": counts[HELD]}
        ads.append(ad | {"JobsRunning": counts[RUNNING] + counts[TRANSFERRING_OUTPUT]})
    return ads


def build_factory_table() -> Table:
    numbers = {
        " LIMIT": "JobMaterializeLimit ?: TotalSubmitProcs",
        "PRESNT": "JobsPresent",
        "  RUN ": "JobsRunning",
        "  IDLE": "JobsIdle",
        "  HOLD": "JobsHeld",
        "NEXTID": "JobMaterializeNextProcId",
    }
    mode = Column("MODE", 'JobMaterializeNextProcId < TotalSubmitProcs ? "Norm" : "Done"')
    return JobTable(
        [
            build_date_column("  SUBMITTED", "QDate"),
            *map(build_integer_column, numbers, numbers.values()),
            mode,
        ]
    )


def build_job_set_ads(source: JobSource) -> list[dict[str, Cell]]:
    """Fetch the ads of the selected job sets. A set's id stands for a cluster id."""
    assert isinstance(source, DaemonSource)
    parts = source.client.stream("job_sets", mine=source.selector.get("mine", False))
    ads = [ad for part in parts for ad in part]
    source.result = parts.result
    is_selected = make_selector_predicate(source.selector, source.result["time"])
    return [ad for ad in ads if is_selected(ad | {"ClusterId": ad["JobSetId"]})]


def build_job_set_table() -> Table:
    headings = {"Completed": "COMPLETE", "Removed": "REMOVED", "Idle": "   IDLE", "Running": "RUNNING"}
    return Table(
        [
            build_integer_column("JOBSETID", "JobSetId"),
            Column("NAME", "JobSetName", width=-4, auto_width=True),
            Column("OWNER", "Owner", width=-5, auto_width=True),
            *[build_integer_column(heading, f"Num{status}") for status, heading in headings.items()],
            build_integer_column("   HELD", "NumHeld"),
        ]
    )


BUILDERS_BY_VIEW = {
    "autocluster": (build_autocluster_ads, build_autocluster_table),
    "factory": (build_factory_ads, build_factory_table),
    "jobset": (build_job_set_ads, build_job_set_table),
}
