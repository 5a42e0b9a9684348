"""URLs in a job's file lists."""

import re

_SCHEME = r"[A-Za-z][A-Za-z0-9+.-]*"
# Characters that have no special meaning in a URL's path
_PATH_CHARACTERS = r"A-Za-z0-9/._~+,=@:!$&'()*-"


def get_url_scheme(name: str) -> str:
    """Returns the lower-case scheme of `name`, or "" if it is not a URL.

    In `token+https://`, the scheme is https, and the prefix names a credential.
    """
    url = re.match(f"({_SCHEME})://", name) if "://" in name else None
    return url[1].lower().rpartition("+")[2] if url else ""


def is_remote_url(name: str) -> bool:
    """Whether `name` is a URL that takes a plug-in. A file:// URL is only a path."""
    return get_url_scheme(name) not in ("", "file")


def join_url(base: str, name: str) -> str:
    """Returns the URL of the file `name` in the directory `base`, whose query is retained."""
    if is_remote_url(base):
        encoded = name.encode(errors="surrogateescape").decode("latin-1")
        name = re.sub(f"[^{_PATH_CHARACTERS}]", lambda match: f"%{ord(match[0]):02X}", encoded)
    directory, separator, query = base.partition("?")
    return f"{directory.removesuffix('/')}/{name}{separator}{query}"


def redact_urls(text: str) -> str:
    """Returns `text` without the user information and the queries of its URLs, which may be credentials.

    A URL ends at a double quote or a tag, so that an expression, JSON or XML stays well-formed.
    """
    text = re.sub(r'(?<=://)[^/?\s"]*@', "", text)
    # The query is optional so that each character is scanned once.
    pattern = r'(://[^?\s"]*)(\?(?:[^\s"<\\]|\\[^\s"])*+)?'
    return re.sub(pattern, lambda url: f"{url[1]}?..." if url[2] else url[1], text)


def redact_url_bytes(data: bytes) -> bytes:
    """Like `redact_urls`, for UTF-8 `data`."""
    if b"://" not in data:
        return data
    return redact_urls(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")


def parse_job_plugins(text: str) -> dict[str, str]:
    """Returns each scheme's plug-in from TransferPlugins, such as `tar=untar.py; http,https=fetch`."""
    definitions = (definition.partition("=") for definition in text.split(";"))
    return {
        scheme: path.strip()
        for schemes, _, path in definitions
        for scheme in schemes.lower().replace(",", " ").split()
        if path.strip()
    }
