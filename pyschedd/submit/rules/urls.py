"""The URL schemes for which a job needs a slot's plug-ins."""

import re

from pyschedd.common.urls import get_url_scheme, parse_job_plugins
from pyschedd.submit.ad_builder import JobSubset
from pyschedd.submit.errors import SubmitRejectedError

# attribute -> what separates its items
_URL_ATTRIBUTES = {"TransferInput": ",", "OutputDestination": "\n", "TransferOutputRemaps": "(?:^|;)[^;=]*="}
_SIGNED_SCHEMES = ("s3", "gs")


def set_plugin_methods(jobs: JobSubset) -> list[str]:
    """Set WantTransferPluginMethods, and return its schemes: those for which the job brings no plug-in."""
    schemes: set[str] = set()
    for name, separator in _URL_ATTRIBUTES.items():
        cells = jobs.get_attribute_column(name)
        if "://" in "".join(map(str, cells)):
            pattern = re.compile(separator)
            schemes |= jobs.require_uniform(
                [
                    frozenset(get_url_scheme(item.strip()) for item in pattern.split(str(cell)))
                    for cell in cells
                ]
            )
    if not schemes:
        return []
    methods = sorted(schemes - {"", *parse_job_plugins(str(jobs.get_attribute("TransferPlugins")))})
    for method in filter(_SIGNED_SCHEMES.__contains__, methods):
        if jobs.context.settings.get_boolean("SIGN_S3_URLS"):
            jobs.select_command("transfer_input_files", "output_destination", "transfer_output_remaps")
            raise SubmitRejectedError(
                f"{method}:// URLs are not signed here: use a pre-signed https URL, or transfer_plugins"
            )
    jobs.cause = None
    jobs.set_attribute("WantTransferPluginMethods", ",".join(methods) or None)
    return methods
