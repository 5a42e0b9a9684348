"""Knobs of the transforms and submit requirements that the daemon applies to every submitted job."""

from pyschedd.settings.knob import Knob

KNOBS = [
    Knob("JOB_TRANSFORM_NAMES", "list", "", "The transforms that rewrite each new job, in order."),
    Knob("JOB_TRANSFORM_*", "text", "", "A transform's statements: SET, DEFAULT, COPY and the rest."),
    Knob("SUBMIT_REQUIREMENT_NAMES", "list", "", "The requirements that each new job must meet, in order."),
    Knob("SUBMIT_REQUIREMENT_*", "expression", "", "Unless this is true, the whole submission is refused."),
    Knob(
        "SUBMIT_REQUIREMENT_*_REASON", "expression", "", "The error message for a job that does not meet it."
    ),
    Knob("SUBMIT_REQUIREMENT_*_IS_WARNING", "boolean", "false", "Accept the job, and only warn."),
    Knob("SCHEDD_CLASSAD_USER_MAP_NAMES", "list", "", "The maps that userMap() may read."),
    Knob("CLASSAD_USER_MAPFILE_*", "path", "", "The file that holds a map, with lines of * KEY VALUE."),
    Knob("CLASSAD_USER_MAPDATA_*", "text", "", "The lines of a map that has no file."),
]
