"""Families of knobs whose values are ClassAd records."""

import os

from pyschedd.classad.expression import compile_cell
from pyschedd.classad.values import ExpressionError, Record
from pyschedd.settings.settings import Settings
from pyschedd_protocol.ad_frame import Cell


def parse_record_knobs(settings: Settings, prefix: str) -> dict[str, dict[str, Cell]]:
    """Return the fields of each non-empty knob that starts with `prefix`, in order of first definition."""
    knobs = [
        name for name in settings.get_names() if name.upper().startswith(prefix) and settings.get_text(name)
    ]
    return {knob: _parse_fields(settings, knob) for knob in knobs}


def _parse_fields(settings: Settings, knob: str) -> dict[str, Cell]:
    try:
        record = compile_cell(os.fsencode(settings.get_text(knob))).evaluate({}, now=0)
    except ExpressionError as error:
        raise settings.make_error(knob, f"{knob}: {error}") from None
    if not isinstance(record, Record):
        raise settings.make_error(knob, f"{knob} must be a record, such as [Name = value; Name = value]")
    return record.cells
