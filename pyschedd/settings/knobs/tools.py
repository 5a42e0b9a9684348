"""Knobs that set the commands' defaults."""

from pyschedd.settings.knob import Knob

KNOBS = [
    Knob(
        "CONDOR_Q_ONLY_MY_JOBS",
        "boolean",
        "true",
        "condor_q lists only the caller's jobs, unless it names others.",
    ),
    Knob(
        "CONDOR_Q_DASH_BATCH_IS_DEFAULT",
        "boolean",
        "true",
        "condor_q groups jobs into batches, unless given -nobatch.",
    ),
    Knob(
        "CONDOR_Q_SHOW_OLD_SUMMARY",
        "boolean",
        "false",
        "condor_q ends with one line of totals, for the query alone.",
    ),
]
