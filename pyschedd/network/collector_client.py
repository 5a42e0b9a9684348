"""Queries a collector, which may be pyschedd's or HTCondor's."""

from collections.abc import Sequence

from pyschedd.classad.cells import cell_from_text
from pyschedd.classad.wire import ad_to_lines, parse_ad_lines
from pyschedd.common.errors import NoDaemonError
from pyschedd.network.addresses import Address
from pyschedd.network.cedar_client import start_command
from pyschedd.settings.settings import Settings
from pyschedd_protocol.ad_frame import Cell
from pyschedd_protocol.cedar.constants import COLLECTOR_AD_TYPES, QUERY, QUERY_ANY

AD_TYPES = {"slot": "Machine", "schedd": "Scheduler", "submitter": "Submitter", "accounting": "Accounting"}


def query_collector(
    collectors: Sequence[Address],
    ad_type: str,
    constraint: str | None,
    settings: Settings,
    projection: str = "",
) -> list[dict[str, Cell]]:
    """Return the matching ads from the first of `collectors` that responds.

    `ad_type` is a key of COLLECTOR_AD_TYPES, "any", or the MyType of generic ads. `projection` lists the
    attributes to return, by default all.
    """
    command = QUERY_ANY if ad_type == "any" else QUERY.get(ad_type, COLLECTOR_AD_TYPES["generic"].query)
    request = {
        "MyType": "Query",
        "TargetType": COLLECTOR_AD_TYPES[ad_type].my_type if ad_type in QUERY else ad_type,
        "Requirements": cell_from_text(constraint or "true"),
    }
    if projection:
        request["Projection"] = projection
    try:
        with start_command(collectors[0], command, settings) as connection:
            connection.send(ad_to_lines(request))
            reply, ads = connection.receive(), []
            while reply.read_integer():
                ads.append(parse_ad_lines(reply.read_ad_lines()))
            return ads
    except NoDaemonError:
        if not collectors[1:]:
            raise
    return query_collector(collectors[1:], ad_type, constraint, settings, projection)
