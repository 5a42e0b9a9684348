"""Asks the daemon whether an event log lacks events that could not be written yet."""

import os

from pyschedd.client import Client


def get_pending_write_error(client: Client, log_path: str) -> str | None:
    """None if no event is pending for `log_path`. Otherwise the last write error, or "" if there is none."""
    real_path = os.path.realpath(log_path)
    names = [os.path.basename(log_path), os.path.basename(real_path)]
    logs: list[tuple[str, str]] = client.request("retry_logs", names=names)["logs"]
    return next((error for path, error in logs if os.path.realpath(path) == real_path), None)
