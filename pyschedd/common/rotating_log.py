"""Diagnostic logs whose size is bounded by rotation."""

import logging
import os

from pyschedd.common.urls import redact_urls

logger = logging.getLogger(__name__)

_MAX_LOG_BYTES = 5_000_000  # Then it becomes PATH.old.


def append_log_text(path: str, text: str) -> None:
    """Append `text`, without the secrets of its URLs, to the log at `path`. A failure is logged."""
    try:
        if os.path.isfile(path) and os.path.getsize(path) > _MAX_LOG_BYTES:
            os.replace(path, f"{path}.old")
        os.makedirs(os.path.dirname(os.path.abspath(path)), exist_ok=True)
        with open(path, "a", encoding="utf-8", errors="surrogateescape") as file:
            file.write(redact_urls(text))
    except OSError as error:
        logger.warning("cannot write the log %s: %s", path, error)
