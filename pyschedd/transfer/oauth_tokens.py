"""The OAuth tokens that users have stored, as DIRECTORY/OWNER/NAME.use, and those that a job needs."""

import os
import re

from pyschedd.common.constants import HoldCode
from pyschedd.common.errors import RefusedError, RunError
from pyschedd.settings.literals import split_list

SUFFIX = ".use"
MAX_TOKEN_BYTES = 1 << 16
_NAME_PATTERN = r"[A-Za-z0-9][\w.-]{0,63}(\*[\w.-]{1,64})?"


def get_token_path(directory: str, owner: str, name: str) -> str:
    """Return the path of the token `name` of `owner`, which is SERVICE or SERVICE*HANDLE."""
    if not re.fullmatch(_NAME_PATTERN, name, re.ASCII):
        raise RefusedError("invalid", f"{name!r:.80} is not the name of an OAuth service and handle")
    return f"{directory}/{owner}/{name.replace('*', '_')}{SUFFIX}"


def find_token_paths(directory: str, owner: str, names: str) -> dict[str, str]:
    """Return the path of each token in the comma-separated `names`. Raise RunError if one is missing."""
    paths = {}
    for name in split_list(names):
        try:
            paths[name] = get_token_path(directory, owner, name)
        except RefusedError as error:
            raise RunError(HoldCode.MISSING_CREDENTIAL, 0, str(error)) from None
        if not os.path.isfile(paths[name]):
            command = f"condor_store_cred add-oauth -s {name.replace('*', ' -H ')} -i FILE"
            reason = f"Job credentials are not available: store a token with {command}"
            raise RunError(HoldCode.MISSING_CREDENTIAL, 0, reason)
    return paths
