"""The URL schemes that this machine transfers: the built-in ones, and those of FILETRANSFER_PLUGINS."""

import functools
import os
import subprocess
from typing import TYPE_CHECKING, TypedDict

from pyschedd.classad.cells import quote, to_lowercase_keys
from pyschedd.classad.formats import read_ads
from pyschedd.classad.values import ExpressionError
from pyschedd_protocol.ad_frame import Cell

if TYPE_CHECKING:  # The runner imports this module, and reads no configuration.
    from pyschedd.settings.settings import Settings

BUILT_IN_SCHEMES = ("http", "https", "dav", "davs")
_QUERY_TIMEOUT = 20
NETWORK_VARIABLES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "X509_CERT_DIR"),
    *("http_proxy", "https_proxy", "no_proxy", "HTTPS_PROXY", "NO_PROXY"),
)
# A simulated slot offers these, and any other scheme that a job requests.
_SIMULATED_SCHEMES = (
    "file,http,https,dav,davs,ftp,data,osdf,pelican,stash,s3,gs,box,gdrive,onedrive,root,gsiftp"
)
_REQUESTED_SCHEMES = 'strcat(",",TARGET.WantTransferPluginMethods) ?: ""'


class PluginOptions(TypedDict):
    """The keys are part of the protocol between daemon and runner, and must not be renamed."""

    is_enabled: bool
    allows_job_plugins: bool
    by_scheme: dict[str, tuple[str, bool]]  # a configured plug-in's path, and whether it takes many files
    environment: dict[str, str]
    timeout: float


def read_plugin_options(settings: Settings) -> PluginOptions:
    """Each plug-in is run once, to ask for its schemes. One that does not answer offers none."""
    is_enabled = settings.get_boolean("ENABLE_URL_TRANSFERS")
    by_scheme = {}
    for path in settings.get_list("FILETRANSFER_PLUGINS") if is_enabled else ():
        ad = _query_plugin(path, os.path.getmtime(path)) if os.path.exists(path) else {}
        for scheme in str(ad.get("supportedmethods", "")).lower().replace(",", " ").split():
            by_scheme[scheme] = path, ad.get("multiplefilesupport") is True
    job_plugin_mode = settings.get_text("STARTER_DISABLE_USER_SUPPLIED_TRANSFER_PLUGINS").lower()
    is_shared = settings.get_boolean("PYSCHEDD_MANY_USERS")  # Its users must not see a proxy's password.
    return PluginOptions(
        is_enabled=is_enabled,
        allows_job_plugins=is_enabled and job_plugin_mode in ("", "false"),
        by_scheme=by_scheme,
        environment={
            name: value
            for name in ("PATH", "PYTHONPATH", *NETWORK_VARIABLES)
            if (value := settings.configuration.environ.get(name)) and not (is_shared and "@" in value)
        },
        timeout=settings.get_integer("MAX_FILE_TRANSFER_PLUGIN_LIFETIME"),
    )


def build_plugin_attributes(settings: Settings) -> dict[str, Cell]:
    """Returns the slot attributes that say which URLs are transferred."""
    options = read_plugin_options(settings)
    methods: Cell
    if not options["is_enabled"]:
        methods = "file"
    elif settings.get_text("PYSCHEDD_EXECUTOR").lower() == "simulated":
        methods = f"strcat({quote(_SIMULATED_SCHEMES)},{_REQUESTED_SCHEMES})".encode()
    else:
        methods = ",".join(dict.fromkeys(("file", *BUILT_IN_SCHEMES, *options["by_scheme"])))
    return {"HasFileTransferPluginMethods": methods, "HasJobTransferPlugins": options["allows_job_plugins"]}


@functools.lru_cache(maxsize=256)
def _query_plugin(path: str, _modification_time: float) -> dict[str, Cell]:
    try:
        process = subprocess.run(
            [path, "-classad"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_QUERY_TIMEOUT,
            check=True,
        )
        ads = read_ads(process.stdout.decode(errors="replace"))
    except OSError, subprocess.SubprocessError, ExpressionError:
        return {}
    return {name: cell for ad in ads for name, cell in to_lowercase_keys(ad).items()}
