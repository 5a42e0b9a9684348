"""The private copies of a job's credentials in its scratch directory."""

import os

from pyschedd.common.constants import HoldCode
from pyschedd.execute.job_ad import JobAd
from pyschedd.transfer.oauth_tokens import find_token_paths

TOKEN_DIRECTORY = ".condor_creds"  # in the scratch directory
_MAX_FILE_BYTES = 1 << 20


def install_credentials(job: JobAd, scratch: str) -> list[tuple[str, str]]:
    """Copy the credentials of `job` to `scratch`, and return each source and copy. Raises RunError."""
    files = _list_credential_files(job, scratch)
    for source, target in files:
        try:
            copy_credential(source, target)
        except OSError as error:
            details = f"Failed to read the credential {source}: {error.strerror}"
            raise job.make_error(HoldCode.TRANSFER_INPUT, error.errno, details) from None
    return files


def _list_credential_files(job: JobAd, scratch: str) -> list[tuple[str, str]]:
    files = []
    if name := job.get("X509UserProxy", ""):
        files.append((job.resolve_submit_path(name), f"{scratch}/{os.path.basename(name)}"))
    if names := job.get("OAuthServicesNeeded", ""):
        paths = find_token_paths(job.options["oauth_directory"], job.get("Owner", ""), names)
        files += [(path, f"{scratch}/{TOKEN_DIRECTORY}/{os.path.basename(path)}") for path in paths.values()]
    return files


def copy_credential(source: str, target: str) -> None:
    """Atomically replace `target` with a copy of `source` that only its owner can read. Raises OSError."""
    with open(os.open(source, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), "rb") as file:
        data = file.read(_MAX_FILE_BYTES)
    if not data and os.path.exists(target):
        return  # The source is being renewed.
    os.makedirs(os.path.dirname(target), 0o700, exist_ok=True)
    temporary_path = f"{target}.{os.urandom(4).hex()}"
    with open(os.open(temporary_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(data or b"")
    os.replace(temporary_path, target)
