"""Sends jobs' input files to the schedd, and fetches their output, with the privileges of the
calling user.
"""

import os
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from typing import Any

from pyschedd.classad.cells import to_lowercase_keys
from pyschedd.client import Client
from pyschedd.client.operations import Submitted
from pyschedd.common.errors import PyscheddError, RefusedError
from pyschedd.submit.errors import SubmitCheckError
from pyschedd.transfer.file_ops import (
    SPOOL_CHUNK_BYTES,
    CopyError,
    FileChunk,
    join_untrusted_name,
    read_chunks,
    walk_tree,
)
from pyschedd.transfer.names import parse_remaps, remap_name
from pyschedd.transfer.output_writer import OutputWriter
from pyschedd.transfer.spool_files import get_spool_inputs
from pyschedd_protocol.batch import Batch

type InputFile = tuple[str, str, str, int]  # the job id, the local path, the name in the spool, and st_mode

_CHUNK_OVERHEAD_BYTES = 1024  # so that a message has a bounded number of empty files


def submit_with_spool(client: Client, first_cluster: int, clusters: Sequence[Iterable[Batch]]) -> Submitted:
    """Submit as `submit_batches` does, and spool the input.

    The files are listed first, so that a missing one queues nothing.
    """
    try:
        files = [
            file
            for cluster_id, batches in enumerate(clusters, first_cluster)
            for file in _iter_input_files(cluster_id, batches)
        ]
        submitted = client.submit_batches(first_cluster, *clusters)
        _send_files(client, range(first_cluster, first_cluster + len(clusters)), files)
    except CopyError as error:
        raise SubmitCheckError(f"Failed to spool job files: {error}") from None
    return submitted


def _iter_input_files(cluster: int, batches: Iterable[Batch]) -> Iterator[InputFile]:
    ads = (to_lowercase_keys(ad) for batch in batches for ad in batch.frame.iter_ads())
    for proc, ad in enumerate(ads):
        for name, source in get_spool_inputs(ad).items():
            for path, relative_name, status in walk_tree(source, name):
                join_untrusted_name("", relative_name)
                mode = status.st_mode | (stat.S_IXUSR if path == ad.get("cmd") else 0)
                yield f"{cluster}.{proc}", path, relative_name, mode


def _send_files(client: Client, clusters: Iterable[int], files: Iterable[InputFile]) -> None:
    """Send `files`. The daemon releases the jobs of `clusters` once it has them all, and otherwise removes
    the jobs.
    """
    client.request("spool", jobs={"ids": list(map(str, clusters))})
    try:
        for chunks in _batch_chunks(chunk for file in files for chunk in read_chunks(*file)):
            client.request("put", pieces=chunks)
    except CopyError:
        with suppress(RefusedError):  # The daemon refuses, to report that it has removed the jobs.
            client.request("abandon")
        raise
    except RefusedError as error:
        raise SubmitCheckError(f"Failed to spool job files: {error}") from None
    client.request("put")


def _batch_chunks(chunks: Iterable[FileChunk]) -> Iterator[list[FileChunk]]:
    batch, size = [], 0
    for chunk in chunks:
        batch.append(chunk)
        size += len(chunk[4]) + _CHUNK_OVERHEAD_BYTES
        if size >= SPOOL_CHUNK_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def fetch_output(client: Client, jobs: Mapping[str, Any]) -> None:
    """Fetch the output of `jobs`. It is durable before the schedd may delete its own copy."""
    stream, writer = client.stream("fetch", jobs=jobs), OutputWriter(f"fetch_{os.getpid()}", may_block=True)
    with ExitStack() as open_files:
        for part in stream:
            if "job" in part:
                directory, remaps = str(part["Iwd"]), _get_output_remaps(part)
                continue
            job, name, mode, offset, data, is_last = part["piece"]
            try:
                join_untrusted_name(directory, name)
                path = os.path.join(directory, (remap_name(name, remaps) or name).removeprefix("file://"))
                if stat.S_ISDIR(mode):
                    writer.create_directory(path, mode)
                    continue
                if not offset:
                    file = open_files.enter_context(closing(writer.open_file(path, mode | stat.S_IWUSR)))
                file.write(data)
                if is_last:
                    file.commit()
                    open_files.close()
            except (OSError, CopyError) as error:
                raise PyscheddError(f"cannot write {name} of job {job}: {error}") from None
    try:
        writer.sync()
    except CopyError as error:
        raise PyscheddError(f"cannot fetch the output: {error}") from None
    if stream.result["finished"]:
        client.request("fetched", jobs={"ids": stream.result["finished"]}, time=stream.result["time"])


def _get_output_remaps(job: Mapping[str, Any]) -> dict[str, str]:
    log, remaps = job["UserLog"], job["TransferOutputRemaps"]
    log_remap = {os.path.basename(log): log} if isinstance(log, str) else {}
    return log_remap | (parse_remaps(remaps) if isinstance(remaps, str) else {})
