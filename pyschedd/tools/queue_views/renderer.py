"""condor_q's human-readable output: a title, one of the views, and the totals."""

from collections.abc import Iterable, Iterator

from pyschedd.tools.output.appended_columns import append_columns
from pyschedd.tools.output.long_format import AdPrinter
from pyschedd.tools.output.print_format import PrintFormat
from pyschedd.tools.output.table import Table
from pyschedd.tools.queue_views import aggregates, header_footer
from pyschedd.tools.queue_views.batches import GROUP_BY, build_batch_rows, render_batches
from pyschedd.tools.queue_views.jobs import JobTable, build_view_table
from pyschedd.tools.queue_views.local_ads import project_ads
from pyschedd.tools.queue_views.query_options import AGGREGATE_VIEWS, QueryOptions
from pyschedd.tools.queue_views.sources import JobSource
from pyschedd_protocol.ad_frame import Cell

_VIEWS_WITH_TOTALS = ("batch", "nobatch", "dag", "hold", "io")


def render_view(query_options: QueryOptions, source: JobSource) -> Iterator[str]:
    if query_options.view == "totals":
        yield from _render_totals(query_options, source)
    elif query_options.view in AGGREGATE_VIEWS:
        yield from _render_aggregate_view(query_options, source)
    elif query_options.print_format:
        yield from _render_print_format(query_options, source, query_options.print_format)
    else:
        body = (
            _render_batch_view(query_options, source)
            if query_options.view == "batch"
            else _render_job_view(query_options, source)
        )
        yield header_footer.format_title(source)
        yield from body
        if query_options.view in _VIEWS_WITH_TOTALS:
            yield "\n" + _format_summary(query_options, source)


def _format_summary(query_options: QueryOptions, source: JobSource) -> str:
    return header_footer.format_summary(
        source, is_old_format=query_options.get_boolean_knob("CONDOR_Q_SHOW_OLD_SUMMARY")
    )


def _render_batch_view(query_options: QueryOptions, source: JobSource) -> Iterable[str]:
    groups = source.read_groups(GROUP_BY)
    batches = build_batch_rows(
        groups, is_partial=query_options.is_partial, shows_node_names="dag" in query_options.options
    )
    modifiers = query_options.options["batch"].modifiers if "batch" in query_options.options else ""
    zero_text = (
        next((modifier for modifier in modifiers if modifier in "b?*.-_#z"), "_")
        .replace("b", "")
        .replace("z", "0")
    )
    return render_batches(
        batches,
        screen_width=query_options.get_screen_width(),
        always_shows_holds=query_options.is_global,
        zero_text=zero_text,
    )


def _render_job_view(query_options: QueryOptions, source: JobSource) -> Iterable[str]:
    table = build_view_table(query_options.view, query_options.time_option)
    if "aaf" in query_options.options:
        append_columns(table, query_options.parsed_options)
    screen_width = query_options.get_screen_width()
    _fit_to_width(table, screen_width)
    if query_options.view.startswith("hold"):
        table.line_width = 0  # Never truncate the hold reason.
    elif screen_width and isinstance(table, JobTable):
        table.max_owner_width = table.owner.width + screen_width - 80
    return table.render(list(source.read_frames(table.projection, totals=True)))


def _render_print_format(query_options: QueryOptions, source: JobSource, table: PrintFormat) -> Iterator[str]:
    _fit_to_width(table, query_options.get_screen_width())
    table.strips_lines = query_options.is_wide
    frames = list(source.read_frames(table.projection, totals=table.has_summary))
    if table.has_title:
        yield header_footer.format_title(source)
    yield from table.render(frames)
    if table.has_summary:
        yield "\n" + _format_summary(query_options, source)


def _render_totals(query_options: QueryOptions, source: JobSource) -> Iterator[str]:
    list(source.read_groups([]))  # The totals arrive after the groups.
    if not query_options.output:
        yield (
            header_footer.format_title(source)
            + "\n" * query_options.get_boolean_knob("CONDOR_Q_SHOW_OLD_SUMMARY")
            + _format_summary(query_options, source)
        )
        return
    yield from _render_ads(query_options.output, [header_footer.build_summary_ad(source)], source)
    if isinstance(query_options.output, Table):
        yield "\n"


def _render_aggregate_view(query_options: QueryOptions, source: JobSource) -> Iterator[str]:
    build_ads, build_table = aggregates.BUILDERS_BY_VIEW[query_options.view]
    limit, source.limit = source.limit, None
    ads = build_ads(source)[:limit]
    output = query_options.output
    if not output:
        output = build_table()
        _fit_to_width(output, query_options.get_screen_width())
        yield header_footer.format_title(source)
    yield from _render_ads(output, ads, source)


def _render_ads(output: Table | AdPrinter, ads: list[dict[str, Cell]], source: JobSource) -> Iterable[str]:
    return output.render([project_ads(ads, output.projection, source.result["time"])])


def _fit_to_width(table: Table, screen_width: int | None) -> None:
    table.line_width, table.strips_lines = screen_width - 1 if screen_width else 0, not screen_width
