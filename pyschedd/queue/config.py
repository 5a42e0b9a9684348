"""The queue's configuration, read and compiled once."""

from collections.abc import Callable, Mapping

from pyschedd.queue.flocking import FlockConfig, uses_remote_pool
from pyschedd.queue.policy import Policy
from pyschedd.queue.provenance.config_origins import SiteAdditions
from pyschedd.queue.round_attributes import AttributeRounder
from pyschedd.queue.submit_requirements import SubmitRequirements
from pyschedd.queue.transforms.interpreter import Transforms
from pyschedd.settings.container_runtime import build_submit_warnings
from pyschedd.settings.settings import Settings
from pyschedd_storage.columns import Cell


class QueueConfig:
    """The constructor raises ConfigError for any invalid setting, so a broken file is never partly
    applied.
    """

    def __init__(self, settings: Settings) -> None:
        self.schedd_name = get_schedd_name(settings)
        self.uid_domain = settings.get_text("UID_DOMAIN")
        self.has_starters = uses_remote_pool(settings)
        self.flocking = FlockConfig(settings)
        self.attribute_warnings = build_submit_warnings(settings)
        self.limits = {knob: settings.get_integer(knob) for knob in JOB_LIMIT_KNOBS}
        self.immutable = (
            _get_attribute_names(settings, "IMMUTABLE_JOB_ATTRS") | ALWAYS_IMMUTABLE | {"jobsetid"}
        )
        self.protected = _get_attribute_names(settings, "PROTECTED_JOB_ATTRS")
        self.secure = _get_attribute_names(settings, "SECURE_JOB_ATTRS") - ALWAYS_IMMUTABLE
        self.drops_secure_attributes = settings.get_boolean("IGNORE_ATTEMPTS_TO_SET_SECURE_JOB_ATTRS")
        self.uses_job_sets = settings.get_boolean("USE_JOBSETS")
        self.max_releases = settings.get_integer("SYSTEM_MAX_RELEASES")
        self.policy = Policy(settings)
        self.site_additions = SiteAdditions(settings)
        self.transforms = Transforms(settings)
        self.rounding = AttributeRounder(settings)
        self.requirements = SubmitRequirements(settings)
        # A cluster's size is known only at its end, so rules that may read it must wait until then.
        definitions = settings.configuration.definitions.values()
        self.uses_cluster_size = any(
            "totalsubmitprocs" in definition.raw.lower() for definition in definitions
        )
        # MY in a submit requirement. The daemon replaces it with its full ad.
        self.get_schedd_ad: Callable[[], Mapping[str, Cell]] = lambda: {"Name": self.schedd_name}


JOB_LIMIT_KNOBS = ("MAX_JOBS_PER_SUBMISSION", "MAX_JOBS_PER_OWNER", "MAX_JOBS_SUBMITTED")
ALWAYS_IMMUTABLE = frozenset(
    [
        "owner",
        "user",
        "osuser",
        "clusterid",
        "procid",
        "jobuniverse",
        "mytype",
        "targettype",
        "totalsubmitprocs",
    ]
)


def get_schedd_name(settings: Settings) -> str:
    """Return the schedd's name. A personal schedd is USER@HOST, as HTCondor's tools require an @ or a dot."""
    name, host = settings.get_text("SCHEDD_NAME"), settings.get_text("FULL_HOSTNAME")
    if not name and not (settings.get_boolean("PYSCHEDD_MANY_USERS") and "." in host):
        name = settings.get_text("USERNAME")
    return name if "@" in name else f"{name}@{host}" if name and name != host else host


def get_max_history_bytes(settings: Settings) -> int:
    """Return the combined size limit of HTCondor's history file and its rotations."""
    return settings.get_integer("MAX_HISTORY_LOG") * (settings.get_integer("MAX_HISTORY_ROTATIONS") + 1)


def get_read_only_attributes(settings: Settings) -> frozenset[str]:
    """Return the lower-case names of the attributes that a job's owner may not change."""
    knobs = ("IMMUTABLE_JOB_ATTRS", "PROTECTED_JOB_ATTRS", "SECURE_JOB_ATTRS")
    return ALWAYS_IMMUTABLE.union(*(_get_attribute_names(settings, knob) for knob in knobs))


def _get_attribute_names(settings: Settings, knob: str) -> frozenset[str]:
    return frozenset(
        name.lower() for name in (*settings.get_list(knob), *settings.get_list(f"SYSTEM_{knob}"))
    )
