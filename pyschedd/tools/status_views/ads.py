"""Reads the pool's ads, from the daemon or from a file."""

import os
import time
from collections.abc import Sequence
from typing import Any

from pyschedd.client import Client
from pyschedd.common.options import ParsedOption
from pyschedd.network.collector_client import query_collector
from pyschedd.settings.loader import load
from pyschedd.tools.connection import connect_to_pool, get_schedd_locator
from pyschedd.tools.output.column_ops import merge_frames
from pyschedd.tools.queue_views.local_ads import make_selector_predicate, project_ads, read_ad_file
from pyschedd_protocol.ad_frame import Cell, Frame

# Expression text -> its value in one ad. Undefined values are omitted.
type Row = dict[str, Any]


def fetch_ads(client: Client, ad_type: str, constraint: str | None = None, **projection: Any) -> Frame:
    parts = client.stream("ads", type=ad_type, constraint=constraint, **projection)
    return merge_frames(list(map(Frame.from_message, parts)))


def read_pool_ads(
    parsed_options: Sequence[ParsedOption],
    ad_type: str,
    constraint: str | None,
    projection: dict[str, Any],
    attribute_expressions: Sequence[str],
) -> tuple[Frame, list[Row]]:
    """Return `projection` of the ads that match `constraint`, and for each ad the values of
    `attribute_expressions`.
    """
    file = next((option for option in parsed_options if option.name == "ads"), None)
    # The parentheses keep these names distinct from the projection's, in the frame's one namespace.
    names = {f"(({text}))": text for text in attribute_expressions}
    collector_ads = None if file else _query_other_collector(parsed_options, ad_type, constraint)
    if projection and not file and collector_ads is None:
        values = [*projection.get("values", ()), *names]
        frame = fetch_ads(
            connect_to_pool(parsed_options), ad_type, constraint, **projection | {"values": values}
        )
        columns = {text: frame.columns.pop(name, [None] * frame.size) for name, text in names.items()}
        return frame, list(Frame(frame.size, {}, columns).iter_ads())
    now = time.time()
    if file:
        ads = list(
            filter(
                make_selector_predicate({"constraint": constraint or "true"}, now), read_ad_file(file, now)
            )
        )
    elif collector_ads is not None:
        ads = collector_ads
    else:
        ads = list(fetch_ads(connect_to_pool(parsed_options), ad_type, constraint).iter_ads())
    return project_ads(ads, projection, now), list(
        project_ads(ads, {"values": attribute_expressions}, now).iter_ads()
    )


def _query_other_collector(
    parsed_options: Sequence[ParsedOption], ad_type: str, constraint: str | None
) -> list[dict[str, Cell]] | None:
    """Return the ads if a collector other than the target daemon stores them, otherwise None."""
    if ad_type not in ("slot", "schedd", "submitter", "accounting"):  # The native protocol has no others.
        collectors = get_schedd_locator(parsed_options).get_collector_addresses()
        return query_collector(collectors, ad_type, constraint, load(os.environ))
    if ad_type not in ("schedd", "submitter") or any(
        option.name in ("name", "address") for option in parsed_options
    ):
        return None
    locator = get_schedd_locator(parsed_options)
    return locator.query_ads(ad_type, constraint) if locator.collectors else None


def get_number(row: Row, name: str) -> float:
    """Return `row[name]`, or 0 if it is not a number."""
    value = row.get(name)
    return value if isinstance(value, int | float) else 0
