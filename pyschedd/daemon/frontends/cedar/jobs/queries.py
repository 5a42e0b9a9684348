"""Queries of the queue and the history. The reply is one ad per job, and then one with Owner = 0."""

import sys
from collections.abc import Awaitable, Callable, Iterable, Iterator
from itertools import chain, islice

from pyschedd.classad.cells import cell_from_text, is_attribute_name
from pyschedd.classad.expression import compile_cell
from pyschedd.common.errors import PyscheddError, RefusedError
from pyschedd.daemon.frontends.cedar import ad_filters
from pyschedd.daemon.frontends.cedar.command_types import CommandContext
from pyschedd.daemon.frontends.cedar.jobs import ad_encoder, cluster_ads
from pyschedd.daemon.frontends.cedar.jobs.request_ad import RequestAd
from pyschedd.daemon.service import reads, user_records
from pyschedd.daemon.service.job_set_ads import build_job_set_ads
from pyschedd.queue import attempts, job_counts, late_materialization
from pyschedd.queue.evaluation import Condition
from pyschedd.queue.history import HistorySearch
from pyschedd.queue.job_counts import build_count_attributes
from pyschedd.queue.projection import ads_to_blocks
from pyschedd.queue.schema import JOBS_TABLE, format_job_id
from pyschedd.queue.selection import Selector
from pyschedd_protocol.ad_frame import Ad
from pyschedd_storage import masks
from pyschedd_storage.block import Block
from pyschedd_storage.masks import Mask

# An autocluster's ad has the values of the first list, and the expressions of the second.
_AUTOCLUSTER_VALUE_ATTRIBUTES = [
    "AutoClusterId",
    "JobUniverse",
    "RequestCpus",
    "RequestMemory",
    "RequestDisk",
    "RequestGPUs",
]
_AUTOCLUSTER_EXPRESSION_ATTRIBUTES = ["Requirements", "Rank"]


async def handle_job_query(context: CommandContext) -> None:
    await _handle_query(context, _send_jobs_or_groups)


async def handle_history_query(context: CommandContext) -> None:
    await _handle_query(context, _send_history_ads)


async def handle_user_query(context: CommandContext) -> None:
    await _handle_query(context, _send_user_ads)


async def _handle_query(
    context: CommandContext, send_ads: Callable[[CommandContext, RequestAd], Awaitable[Ad]]
) -> None:
    message = await context.channel.receive()
    lines = message.read_ad_lines()
    try:
        final_ad = await send_ads(context, RequestAd(lines, context.schedd.clock.now()))
    except PyscheddError as error:
        final_ad = {"ErrorCode": 1, "ErrorString": str(error)}
    context.channel.send({"Owner": 0, **final_ad})


async def _send_jobs_or_groups(context: CommandContext, request: RequestAd) -> Ad:
    if request.get_boolean("ProjectionIsGroupBy") or request.get_boolean("QueryDefaultAutocluster"):
        await _send_group_ads(context, request)
        return {"ErrorCode": 0, "ServerTime": int(request.now)}
    return await _send_job_ads(context, request)


async def _send_job_ads(context: CommandContext, request: RequestAd) -> Ad:
    snapshot, channel, now = context.schedd.snapshot, context.channel, request.now
    owner_filter = context.caller.name if request.is_for_own_jobs and not context.caller.is_super else None
    selector = Selector(
        constraint=request.get_expression("Requirements"), required_owner=owner_filter, viewer=context.caller
    )
    projection = ad_encoder.AttributeProjection(request.get_cell("Projection"), now, context.caller)
    remaining_count, totals = request.get_limit("LimitResults"), job_counts.QueryTotals()
    wants_ads = not request.get_boolean("SummaryOnly")
    wants_time = request.get_boolean("SendServerTime", default=True)
    scan = (
        iter(())
        if request.get_boolean("NoProcAds")
        else selector.scan_blocks(snapshot.tables[JOBS_TABLE], now)
    )
    if request.get_boolean("IncludeClusterAd"):
        scan = chain(_scan_ads(selector, cluster_ads.iter_cluster_ads(snapshot, context.caller), now), scan)
    if request.get_boolean("IncludeJobsetAds"):
        scan = chain(_scan_ads(selector, await build_job_set_ads(context.schedd), now), scan)
    for block, mask in scan:
        if remaining_count <= 0:
            break
        if 1 in (mask := masks.limit_mask(remaining_count, mask)):
            remaining_count -= mask.count(1)
        if 1 in mask and block.has_attribute("jobstatus"):
            totals.add_block(block, mask)
        if 1 in mask and wants_ads:
            frame = projection.build_frame(block, mask)
            frame.common["ServerTime"] = int(now) if wants_time else None
            if (
                late_materialization.uses_late_materialization(block)
                and block.has_attribute("procid")
                and projection.includes_attribute(cluster_ads.NEXT_PROC_ATTRIBUTE)
            ):
                cluster_ads.add_next_proc_column(frame, snapshot, block, mask)
            channel.send_encoded_messages(ad_encoder.encode_ads(frame, channel.encoding))
        await channel.flush_and_yield_if_due()
    return _build_summary_ad(
        context, totals.get_summary(snapshot.tables[JOBS_TABLE], context.caller.name), owner_filter, now
    )


def _scan_ads(selector: Selector, ads: Iterable[Ad], now: float) -> Iterator[tuple[Block, Mask]]:
    for ad in ads:
        [block] = ads_to_blocks([ad])
        yield block, selector.filter_mask(block, block.make_full_mask(), now)


def _build_summary_ad(
    context: CommandContext, totals: dict[str, job_counts.StatusCounts], owner_filter: str | None, now: float
) -> Ad:
    summary: Ad = {"ErrorCode": 0, "ServerTime": int(now), "MyType": "Summary"}
    summary |= build_count_attributes("", totals["query"]) | build_count_attributes("Allusers", totals["all"])
    if owner_filter:
        summary |= build_count_attributes("My", totals["mine"]) | {
            "MyName": f"{owner_filter}@{context.schedd.queue_config.uid_domain}"
        }
    return summary


async def _send_user_ads(context: CommandContext, request: RequestAd) -> Ad:
    ads = await user_records.build_user_ads(context.schedd)
    predicate = ad_filters.build_ad_predicate({"requirements": request.get_cell("Requirements")}, request.now)
    if "owner" in (request.get_string("TargetType") or "Owner").lower():
        names = {"Names": request.get_cell("Names")}  # The constraint of condor_qusers refers to it.
        for ad in islice((ad for ad in ads if predicate(ad | names)), request.get_limit("LimitResults")):
            context.channel.send(ad_filters.project_ad(ad, request.get_cell("Projection")), is_last=False)
    return {"MyType": "Summary", "TotalUserAds": len(ads), "TotalProjectAds": 0}


async def _send_group_ads(context: CommandContext, request: RequestAd) -> None:
    is_default = request.get_boolean("QueryDefaultAutocluster")
    requested_names = list(
        filter(is_attribute_name, ad_encoder.parse_projection(request.get_cell("Projection"), request.now))
    )
    value_names, expression_names = (
        (_AUTOCLUSTER_VALUE_ATTRIBUTES, _AUTOCLUSTER_EXPRESSION_ATTRIBUTES)
        if is_default
        else ([], requested_names)
    )
    grouping = job_counts.Grouping(
        [*value_names, *(f"unparse({name})" for name in expression_names)], request.now
    )
    selector = Selector(constraint=request.get_expression("Requirements"), viewer=context.caller)
    for block, mask in selector.scan_blocks(context.schedd.jobs, request.now):
        if 1 in mask:
            grouping.add_block(context.caller.redact_block(block), mask)
        await context.channel.flush_and_yield_if_due()
    for number, group in enumerate(grouping.get_groups()[: request.get_limit("LimitResults")], 1):
        values, texts = group.values[: len(value_names)], group.values[len(value_names) :]
        cells = [cell_from_text(text) if text and isinstance(text, str) else None for text in texts]
        ad: Ad = dict(zip(value_names + expression_names, [*values, *cells], strict=True))
        ad |= {"Id": None if is_default else number, "JobCount": sum(group.counts)}
        if (request.get_integer("MaxReturnedJobIds") or 0) > 0:
            ad["JobIds"] = _format_id_range(group)
        context.channel.send(ad)
        await context.channel.flush_and_yield_if_due()


def _format_id_range(group: job_counts.Group) -> str:
    boundary_ids = [format_job_id(key) for key in dict.fromkeys((group.first_key, group.last_key))]
    return (" ... " if sum(group.counts) > 2 else " ").join(boundary_ids)


def _parse_record_types(request: RequestAd) -> frozenset[str] | None:
    """Return the types of epoch records that `request` selects, or None if it is for jobs."""
    source = request.get_string("HistoryRecordSource")
    if source.upper() == "JOB_EPOCH":
        names = request.get_string("HistoryAdTypeFilter").replace(",", " ").split()
        return attempts.parse_record_types(names or [attempts.EPOCH])
    if source.upper() not in ("", "JOB", "SCHEDD"):
        raise RefusedError("invalid", f"there is only the history of jobs, and none of the kind {source}")
    return None


async def _send_history_ads(context: CommandContext, request: RequestAd) -> Ad:
    channel, now, since = context.channel, request.now, request.get_cell("Since")
    is_streaming, names = (
        request.get_boolean("StreamResults"),
        ad_encoder.parse_projection(request.get_cell("Projection"), now),
    )
    if is_streaming and names:  # condor_history -af:j prints the id, but does not request it.
        names += ["ClusterId", "ProcId"]
    search = HistorySearch(
        Selector(constraint=request.get_expression("Requirements"), viewer=context.caller),
        ad_encoder.AttributeProjection(" ".join(names), now, context.caller),
        now,
        limit=request.get_limit("NumJobMatches") or sys.maxsize,
        scan_limit=request.get_limit("ScanLimit"),
        since=None if since is None else Condition(compile_cell(since), now),
        forwards=request.get_boolean("HistoryReadForwards"),
        record_types=_parse_record_types(request),
    )
    if is_streaming:
        channel.send({"Owner": 1, "StreamResults": True})
    count = 0
    for frame in reads.iter_history(context.schedd, search):
        if frame:
            count += frame.size
            if is_streaming:
                channel.send_encoded_messages(ad_encoder.encode_ads(frame, channel.encoding))
            else:
                channel.send_encoded(b"".join(ad_encoder.encode_ads(frame, channel.encoding)), is_last=False)
        await channel.flush_and_yield_if_due()
    return {"MalformedAds": 0, "NumJobMatches": count}
