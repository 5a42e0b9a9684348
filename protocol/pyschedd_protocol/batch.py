"""A batch of jobs to submit, with the provenance of their attributes."""

from typing import Any

from pyschedd_protocol.ad_frame import Frame

# (kind, location, name). The location is "file:line" with an absolute path, or "" if there is no file.
# ("submit", "/home/ada/job.sub:3", "request_memory")     a submit command   ("command line", "",
# "request_memory")                  one passed to condor_submit, or from Python   ("knob",
# "/etc/condor/config.d/10-site:7", "APPEND_REQUIREMENTS")   ("default", "", "request_memory")
# built in; names what would override it, or ""
Origin = tuple[str, str, str]


class Batch:
    """Consecutive jobs of a cluster whose attributes have the same origins.

    `origins` is keyed by attribute name, and omits plain built-in defaults. `clauses` holds the text and
    origin of each clause that was joined with && to form Requirements. For an attribute in `lines`, the
    origin's location is only a file, and `lines` has a line number for each job.
    """

    __slots__ = ("clauses", "frame", "lines", "origins")

    def __init__(
        self,
        frame: Frame,
        origins: dict[str, Origin],
        clauses: list[tuple[str, Origin]],
        lines: dict[str, list[int]] | None = None,
    ) -> None:
        self.frame = frame
        self.origins = origins
        self.clauses = clauses
        self.lines = lines or {}

    def split_jobs(self) -> list[Batch]:
        """Return a batch for each job."""
        return [
            Batch(
                Frame(1, ad, {}),
                self.origins,
                self.clauses,
                {name: [lines[row]] for name, lines in self.lines.items()},
            )
            for row, ad in enumerate(self.frame.iter_ads())
        ]

    def to_message(self) -> dict[str, Any]:
        return self.frame.to_message() | {
            "origins": self.origins,
            "clauses": self.clauses,
            "lines": self.lines,
        }
