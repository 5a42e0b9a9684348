"""Rules for the credentials that a job names."""

__lazy_modules__ = ["pyschedd.common"]  # Only a job with a proxy needs cryptography.

import os
import re

from pyschedd.common import x509_proxy
from pyschedd.submit.ad_builder import JobSubset
from pyschedd.submit.errors import SubmitError


def set_proxy(jobs: JobSubset) -> None:
    """Set the path of the X.509 proxy. The daemon sets the attributes that describe its certificate."""
    uses_default = jobs.get_boolean("use_x509userproxy")
    if not uses_default and not jobs.has_command("x509userproxy"):
        return
    context = jobs.context
    default_name = context.environ.get("X509_USER_PROXY") or f"/tmp/x509up_u{os.geteuid()}"
    name = jobs.get_text("x509userproxy") if jobs.has_command("x509userproxy") else ""
    if not name:
        jobs.select_command("use_x509userproxy")
    path = os.path.join(str(jobs.get_attribute("Iwd")), name or default_name)
    _check_proxy(jobs, path)
    jobs.set_attribute("x509userproxy", path)


def _check_proxy(jobs: JobSubset, path: str) -> None:
    try:
        remaining_seconds = x509_proxy.X509Proxy(path).expiration_time - jobs.context.now
    except x509_proxy.ProxyError as error:
        raise SubmitError(str(error)) from None
    if remaining_seconds < 0:
        raise SubmitError("proxy has expired")
    if remaining_seconds < jobs.context.settings.get_integer("CRED_MIN_TIME_LEFT"):
        raise SubmitError("proxy lifetime too short")


def set_scitokens_file(jobs: JobSubset) -> None:
    switch_keys = ("use_scitokens", "use_scitoken")
    switch = jobs.get_text(*switch_keys).lower()
    is_required = switch not in ("", "auto") and jobs.get_boolean(*switch_keys)
    name = jobs.get_text("scitokens_file", "scitokensfile")
    if switch and not name:
        jobs.select_command(*switch_keys)
        name = jobs.context.environ.get("BEARER_TOKEN_FILE", "")
    if is_required and not name:
        raise SubmitError("use_scitokens needs scitokens_file, or the environment variable BEARER_TOKEN_FILE")
    if name and (is_required or switch in ("", "auto")):
        jobs.set_attribute("ScitokensFile", os.path.join(str(jobs.get_attribute("Iwd")), name))


def set_oauth_services(jobs: JobSubset) -> None:
    """Set OAuthServicesNeeded. SERVICE_oauth_permissions_HANDLE and the like add SERVICE*HANDLE to it."""
    keys = ("use_oauth_services", "useoauthservices")
    if not (services := jobs.get_text(*keys).replace(",", " ").split()):
        return
    names: set[str] = set()
    for service in services:
        pattern = re.compile(rf"{re.escape(service)}_oauth_(?:permissions|resource|options)(?:_(.+))?", re.I)
        matches = [*filter(None, (pattern.fullmatch(each.name) for each in jobs.definitions.values()))]
        names |= {f"{service}*{match[1]}" if match[1] else service for match in matches} or {service}
        for match in matches:
            if jobs.get_text(match[0].lower()):
                jobs.context.add_warning(f"{match[0]} does not change a token: the job gets the stored one")
    jobs.select_command(*keys)
    jobs.set_attribute("OAuthServicesNeeded", ",".join(sorted(names, key=str.lower)))
