"""The formats and format options of an event log."""

import time

# The values of a job's UserLogUseXML.
TEXT, XML, JSON = 0, 1, 2

# The terminator of an event in each format. It cannot occur inside an event.
EVENT_TERMINATORS = {TEXT: b"\n...\n", XML: b"\n</c>\n", JSON: b"\n}\n"}


class LogFormatOptions:
    """Format options such as "UTC, !ISO_DATE", in which a later word overrides an earlier one."""

    __slots__ = ("iso_date", "log_format", "sub_second", "utc")

    def __init__(self, options: str) -> None:
        enabled: set[str] = set()
        for word in options.upper().replace(",", " ").split():
            if word == "LEGACY":
                enabled -= {"ISO_DATE", "UTC", "SUB_SECOND"}
            elif word == "!LEGACY":
                enabled.add("ISO_DATE")
            elif word.startswith("!"):
                enabled.discard(word[1:])
            else:
                enabled.add(word)
        self.log_format = JSON if "JSON" in enabled else XML if "XML" in enabled else TEXT
        self.iso_date = "ISO_DATE" in enabled
        self.sub_second = "SUB_SECOND" in enabled
        self.utc = "UTC" in enabled

    def format_header_time(self, timestamp: float) -> str:
        """Format the time on the first line of an event in text."""
        return self._format_time(timestamp, "%Y-%m-%d %T" if self.iso_date else "%m/%d %T", self.sub_second)

    def format_ad_time(self, timestamp: float) -> str:
        """Format the EventTime of an event's ad."""
        return self._format_time(timestamp, "%Y-%m-%dT%T", timestamp % 1 > 0)

    def _format_time(self, timestamp: float, time_format: str, sub_second: bool) -> str:
        seconds, microseconds = divmod(round(timestamp * 1e6), 1_000_000)
        text = time.strftime(time_format, time.gmtime(seconds) if self.utc else time.localtime(seconds))
        if sub_second:
            text += f".{microseconds // 1000:03d}"
        return text + "Z" if self.utc else text
