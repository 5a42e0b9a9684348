"""For condor_history -epochs -directory: the per-job files in JOB_EPOCH_HISTORY_DIR."""

import os
import re
from collections.abc import Callable, Collection, Mapping

from pyschedd.classad.formats import read_ads
from pyschedd.common.errors import PyscheddError
from pyschedd.settings.loader import load
from pyschedd.tools.output.input_files import read_text
from pyschedd_protocol.ad_frame import Ad

_FILE_NAME_PATTERN = r"job\.runs\.((\d+)\.\d+)\.ads"


def read_job_files(job_ids: Collection[str] | None) -> dict[str, list[Ad]]:
    """Return the ads of each file, in order of id. `job_ids` are jobs and clusters, or None for all."""
    if not (directory := load(os.environ).get_text("JOB_EPOCH_HISTORY_DIR")):
        raise PyscheddError("-directory needs JOB_EPOCH_HISTORY_DIR; without it, -epochs lists all attempts")
    matches = filter(None, (re.fullmatch(_FILE_NAME_PATTERN, name) for name in os.listdir(directory)))
    paths = [
        os.path.join(directory, match[0])
        for match in sorted(matches, key=lambda match: list(map(int, match[1].split("."))))
        if job_ids is None or match[1] in job_ids or match[2] in job_ids
    ]
    return {path: _read_file(path) for path in paths}


def delete_job_files(ads_by_path: Mapping[str, list[Ad]], is_selected: Callable[[Ad], bool]) -> None:
    """Delete each file whose ads were all selected, unless an attempt has been added since it was read."""
    for path, ads in ads_by_path.items():
        if ads and all(map(is_selected, ads)) and len(_read_file(path)) == len(ads):
            os.unlink(path)


def _read_file(path: str) -> list[Ad]:
    return read_ads(read_text(path), "long", path)
