"""The calls with which a starter fetches a job's OAuth tokens and, without file transfer, its X.509 proxy."""

import base64
import contextlib
import os

import trio

from pyschedd.common import x509_proxy
from pyschedd.common.constants import HoldCode
from pyschedd.common.errors import RunError
from pyschedd.common.owner_thread import run_as_owner
from pyschedd.common.privileges import open_file, switch_to_user
from pyschedd.execute.job_ad import JobAd
from pyschedd.network.cedar_channel import Channel
from pyschedd.transfer.oauth_tokens import MAX_TOKEN_BYTES, find_token_paths
from pyschedd_protocol.cedar.serialization import Message

GET_TOKENS_CALL, DELEGATE_PROXY_CALL = 302, 303


async def delegate_proxy(job: JobAd, channel: Channel, call: Message) -> None:
    """Handle DELEGATE_PROXY_CALL, ignoring the path that the starter names. Raises RunError."""
    _, expiration_time = call.read_string(), call.read_integer()
    message = await channel.receive()
    request, read_proxy = message.read_bytes(message.read_integer()), x509_proxy.X509Proxy
    if not request:
        details = "The starter failed to request the X.509 proxy; use should_transfer_files = YES"
        raise job.make_error(HoldCode.TRANSFER_INPUT, 0, details)

    def sign_request() -> bytes:
        with switch_to_user(job.get("Owner", "")):
            proxy = read_proxy(job.resolve_submit_path(job.get("X509UserProxy", "")))
        return proxy.sign_request(request, expiration_time)

    try:
        certificates = await trio.to_thread.run_sync(sign_request)
    except x509_proxy.ProxyError as error:
        raise job.make_error(HoldCode.TRANSFER_INPUT, 0, str(error)) from None
    channel.send(len(certificates), certificates)


def read_tokens(job: JobAd) -> dict[str, bytes]:
    """Return the OAuth tokens of `job` by name, with its owner's privileges. Raises RunError and OSError."""
    tokens = {}
    names = job.get("OAuthServicesNeeded", "")
    for name, path in find_token_paths(job.options["oauth_directory"], job.get("Owner", ""), names).items():
        with open(open_file(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            tokens[name] = file.read(MAX_TOKEN_BYTES)
    return tokens


async def send_tokens(job: JobAd, channel: Channel) -> None:
    """Handle GET_TOKENS_CALL. No token is sent without encryption."""
    with contextlib.suppress(RunError, OSError):
        if channel.is_encrypted:
            tokens = await run_as_owner(job.get("Owner", ""), read_tokens, job)
            ads = [
                {"Service": name, "Data": base64.b64encode(data).decode()} for name, data in tokens.items()
            ]
            channel.send(*(value for ad in ads for value in (1, ad)), 0)
            return
    channel.send(-1)
