"""The built-in plug-in for http, https, dav and davs URLs.

It is a program, so that only jobs with URLs load the HTTP library. A runner of an earlier version may start
it after an upgrade, so `main` keeps its name and speaks nothing but HTCondor's plug-in protocol.
"""

import argparse
import contextlib
import json
import os
import ssl
import sys
import time
import urllib.request
from collections.abc import Iterator
from urllib.parse import unquote, urljoin, urlsplit

import urllib3
from urllib3 import BaseHTTPResponse
from urllib3.exceptions import HTTPError, LocationValueError, ReadTimeoutError, SSLError

from pyschedd.classad.cells import to_lowercase_keys
from pyschedd.classad.formats import FORMATS, read_ads
from pyschedd.common.urls import get_url_scheme
from pyschedd.transfer.plugins import describe_open_failure
from pyschedd_protocol.ad_frame import Cell

_TIMEOUT = urllib3.Timeout(connect=30, read=120)  # A server may take long to store an upload.
_DOWNLOAD_TIMEOUT = urllib3.Timeout(connect=30, read=30)
_MAX_STALL_COUNT = 2
_RETRY_DELAYS = (0.2, 1, 4, 10)  # in seconds
_TRANSIENT_STATUSES = frozenset({408, 429, 500, 502, 503, 504})
_MISSING_PARENT_STATUSES = (404, 409)
_MAX_REDIRECTS = 10
_CHUNK_BYTES = 1 << 20
_HTTP_SCHEMES = {"dav": "http", "davs": "https"}


class ResponseError(Exception):
    """The server's response fails the transfer."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class HttpClient:
    """Transfers files, with the certificates and proxies that the environment names."""

    def __init__(self) -> None:
        self._managers: dict[tuple[str, str], urllib3.PoolManager] = {}

    def download_file(self, url: str, path: str) -> None:
        with self._send_request("GET", url) as response, open(path, "wb") as file:
            file.writelines(response.stream(_CHUNK_BYTES, decode_content=False))

    def upload_file(self, url: str, path: str) -> None:
        self._create_resource("PUT", url, path)

    def delete_resource(self, url: str) -> None:
        """Sends DELETE. A resource that does not exist is no error."""
        try:
            with self._send_request("DELETE", url):
                return
        except ResponseError as error:
            if error.status != 404:
                raise

    def _create_resource(self, method: str, url: str, body_path: str | None = None) -> None:
        """Sends PUT or MKCOL, and creates the missing parent collections of a WebDAV server."""
        try:
            with self._send_request(method, url, body_path):
                return
        except ResponseError as error:
            parts = urlsplit(url)
            parent = parts.path.rstrip("/").rpartition("/")[0]
            if error.status not in _MISSING_PARENT_STATUSES or not parent:
                raise
        with contextlib.suppress(ResponseError):  # Another job may have created it.
            self._create_resource("MKCOL", parts._replace(path=f"{parent}/").geturl())
        with self._send_request(method, url, body_path):
            return

    @contextlib.contextmanager
    def _send_request(
        self, method: str, url: str, body_path: str | None = None
    ) -> Iterator[BaseHTTPResponse]:
        """Yields the successful response, after redirects. Credentials go only to the origin of `url`."""
        url, authorization = _split_authorization(url)
        origin = urlsplit(url)[:2]
        for _ in range(_MAX_REDIRECTS + 1):
            headers = dict(authorization) if urlsplit(url)[:2] == origin else {}
            with open(body_path, "rb") if body_path else contextlib.nullcontext() as body:
                if body:
                    headers["Content-Length"] = str(os.fstat(body.fileno()).st_size)
                response = self._get_manager(url).urlopen(
                    method,
                    url,
                    body=body,
                    headers=headers,
                    redirect=False,
                    preload_content=False,
                    timeout=_DOWNLOAD_TIMEOUT if method == "GET" else _TIMEOUT,
                )
            with contextlib.closing(response):
                if 200 <= response.status < 300:
                    yield response
                    return
                if not (location := response.get_redirect_location()):
                    message = f"the server answered {response.status} {response.reason}"
                    raise ResponseError(message, response.status)
            next_url = urljoin(url, location)
            if (scheme := urlsplit(next_url).scheme) not in ("https", urlsplit(url).scheme):
                raise ResponseError(f"the server redirects from {urlsplit(url).scheme} to {scheme}")
            url = next_url
        raise ResponseError(f"the server redirects more than {_MAX_REDIRECTS} times")

    def _get_manager(self, url: str) -> urllib3.PoolManager:
        parts = urlsplit(url)
        proxy = (
            ""
            if urllib.request.proxy_bypass(parts.netloc)
            else urllib.request.getproxies().get(parts.scheme, "")
        )
        if (key := (parts.scheme, proxy)) not in self._managers:
            context = _create_ssl_context() if parts.scheme == "https" else None
            if proxy:
                proxy, credentials = _split_authorization(proxy if "://" in proxy else f"http://{proxy}")
                headers = {f"Proxy-{name}": value for name, value in credentials.items()}
                self._managers[key] = urllib3.ProxyManager(
                    proxy, proxy_headers=headers, ssl_context=context, retries=False
                )
            else:
                self._managers[key] = urllib3.PoolManager(ssl_context=context, retries=False)
        return self._managers[key]


def _create_ssl_context() -> ssl.SSLContext:
    context = ssl.create_default_context()
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Like curl, accept authorities that omit an extension.
    if directory := os.environ.get("X509_CERT_DIR"):
        context.load_verify_locations(capath=directory)
    return context


def _split_authorization(url: str) -> tuple[str, dict[str, str]]:
    """Returns `url` as a plain HTTP URL, and the header for its `user:password@` or `token+` prefix."""
    parts, scheme = urlsplit(url), get_url_scheme(url)
    headers = {}
    if token_name := url.partition("://")[0].rpartition("+")[0]:
        if not (directory := os.environ.get("_CONDOR_CREDS")):
            raise ValueError(f"the job has no credential named {token_name}")
        with open(f"{directory}/{token_name.replace('.', '_')}.use", "rb") as file:
            headers["Authorization"] = f"Bearer {json.load(file).get('access_token', '').strip()}"
    elif parts.username is not None:
        user_info = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
        header = urllib3.make_headers(basic_auth=user_info.encode().decode("latin-1"))
        headers["Authorization"] = header["authorization"]
    host = parts.netloc.rpartition("@")[2]
    return parts._replace(scheme=_HTTP_SCHEMES.get(scheme, scheme), netloc=host).geturl(), headers


def is_transient_error(error: Exception) -> bool:
    if isinstance(error, ResponseError):
        return error.status in _TRANSIENT_STATUSES
    if isinstance(error, SSLError):
        return not isinstance(error.args[0], ssl.SSLCertVerificationError)
    return isinstance(error, HTTPError) and not isinstance(error, LocationValueError)


def _transfer_file(client: HttpClient, url: str, path: str, *, is_upload: bool) -> dict[str, Cell]:
    """Transfers one file, with retries, and returns its result ad."""
    result: dict[str, Cell] = {
        "TransferUrl": url,
        "TransferFileName": path,
        "TransferProtocol": get_url_scheme(url),
    }
    delays, stall_count = iter(_RETRY_DELAYS), 0
    while True:
        try:
            (client.upload_file if is_upload else client.download_file)(url, path)
            return result | {"TransferSuccess": True, "TransferTotalBytes": os.path.getsize(path)}
        except (ResponseError, HTTPError, OSError, ValueError) as error:
            if isinstance(error, OSError) and error.errno and error.filename == path:
                cause = describe_open_failure(path, error.errno)
                return result | {"TransferSuccess": False, "TransferError": cause}
            if isinstance(error, ReadTimeoutError) and (stall_count := stall_count + 1) == _MAX_STALL_COUNT:
                cause = f"Aborted due to lack of progress: {error}"
                return result | {"TransferSuccess": False, "TransferError": cause}
            if not (is_transient_error(error) and (delay := next(delays, 0))):
                return result | {"TransferSuccess": False, "TransferError": str(error)}
            time.sleep(delay)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("-infile", required=True)
    parser.add_argument("-outfile", required=True)
    parser.add_argument("-upload", action="store_true")
    options, client = parser.parse_args(), HttpClient()
    with open(options.infile, encoding="utf-8", errors="surrogateescape") as file:
        requests = list(map(to_lowercase_keys, read_ads(file.read(), "new")))
    with open(options.outfile, "w", encoding="utf-8", errors="surrogateescape") as file:
        for request in requests:
            result = _transfer_file(
                client, str(request["url"]), str(request["localfilename"]), is_upload=options.upload
            )
            print(FORMATS["new"].format_ad(result), file=file)
            if not result["TransferSuccess"]:
                sys.exit(1)
