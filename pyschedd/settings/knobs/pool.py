"""Knobs of the pool's directories, the host's identity and the configuration sources."""

from pyschedd.settings.knob import Knob

EXCLUDED_FILES = (
    r"^((\..*)|(.*\.pl)|(.*\.py)|(.*\.sh)|(.*~)|(#.*)|(.*\.rpmsave)|(.*\.rpmnew)|(.*\.dpkg-old)"
    r"|(.*\.dpkg-dist)|(.*\.cfsaved))$"
)

# pyschedd does not read these, but sites' files and scripts expect them to be defined.
PREDEFINED_MACROS = {
    "MINUTE": "60",
    "HOUR": "3600",
    "STANDARD": "1",
    "VANILLA": "5",
    "MPI": "8",
    "VM": "13",
    "IsStandard": "(TARGET.JobUniverse == $(STANDARD))",
    "IsVanilla": "(TARGET.JobUniverse == $(VANILLA))",
    "IsMPI": "(TARGET.JobUniverse == $(MPI))",
    "IsVM": "(TARGET.JobUniverse == $(VM))",
    "SmallJob": "(TARGET.ImageSize < (15 * 1024))",
    "MediumJob": "(TARGET.ImageSize >= (15 * 1024) && TARGET.ImageSize < (50 * 1024))",
    "BigJob": "(TARGET.ImageSize >= (50 * 1024))",
    "StateTimer": "(time() - EnteredCurrentState)",
    "ActivityTimer": "(time() - EnteredCurrentActivity)",
    "BackgroundLoad": "0.3",
    "HighLoad": "0.5",
    "StartIdleTime": "15 * $(MINUTE)",
    "ContinueIdleTime": "5 * $(MINUTE)",
    "MaxSuspendTime": "10 * $(MINUTE)",
    "RELEASE_DIR": "$(LOCAL_DIR)",
    "BIN": "$(RELEASE_DIR)/bin",
    "SBIN": "$(RELEASE_DIR)/sbin",
    "LIB": "$(RELEASE_DIR)/lib",
    "LIBEXEC": "$(RELEASE_DIR)/libexec",
    "ETC": "$(LOCAL_DIR)",
    "LOCK": "$(LOG)",
    "RUN": "$(LOCK)",
    "KILL": "False",
    "WANT_VACATE": "True",
    "IS_OWNER": "False",
    "PREEMPTION_REQUIREMENTS": "False",
    "NEGOTIATOR_INTERVAL": "60",
    "UPDATE_INTERVAL": "300",
    "JOB_START_DELAY": "0",
    "JOB_START_COUNT": "1",
    "CLAIM_WORKLIFE": "1200",
    "SCHEDD_LOG": "$(LOG)/SchedLog",
    "COLLECTOR_HOST": "$(CONDOR_HOST)",
    "COLLECTOR_PORT": "9618",
    "CONDOR_ADMIN": "root@$(FULL_HOSTNAME)",
    "TRUST_DOMAIN": "$(UID_DOMAIN)",
}

KNOBS = [
    Knob("LOCAL_DIR", "path", "$(CONFIG_ROOT)", "The pool's directory, which holds its socket."),
    Knob("SPOOL", "path", "$(LOCAL_DIR)/spool", "The directory of the queue and its history."),
    Knob("EXECUTE", "path", "$(LOCAL_DIR)/execute", "The parent of running jobs' scratch directories."),
    Knob("LOG", "path", "$(LOCAL_DIR)/log", "The directory of the daemon's log."),
    Knob("DAEMON_LIST", "list", "MASTER", "condor_master warns of each daemon in it that pyschedd lacks."),
    Knob("MASTER_LOG", "path", "$(LOG)/MasterLog", "The log of condor_master."),
    Knob("ENABLE_RUNTIME_CONFIG", "boolean", "false", "Allows condor_config_val -rset."),
    Knob("ENABLE_PERSISTENT_CONFIG", "boolean", "false", "Allows condor_config_val -set."),
    Knob("PERSISTENT_CONFIG_DIR", "path", "", "The directory of the values from condor_config_val -set."),
    Knob("SETTABLE_ATTRS_*", "list", "", "The knobs that an access level, such as CONFIG, may set."),
    Knob("NETWORK_HOSTNAME", "text", "", "The machine's name, in place of the one that it reports."),
    Knob("DEFAULT_DOMAIN_NAME", "text", "", "Added to a host name without a dot, to make FULL_HOSTNAME."),
    Knob("CONDOR_HOST", "text", "$(FULL_HOSTNAME)", "The machine that manages the pool."),
    Knob("UID_DOMAIN", "text", "$(FULL_HOSTNAME)", "What follows the @ in users' names."),
    Knob("FILESYSTEM_DOMAIN", "text", "$(FULL_HOSTNAME)", "Names the machines that share this one's files."),
    Knob("AUTO_USE_*", "text", "", "AUTO_USE_CATEGORY_Name is a condition for `use CATEGORY : Name`."),
    Knob("COUNT_HYPERTHREAD_CPUS", "boolean", "true", "Whether DETECTED_CPUS counts threads, not cores."),
    Knob(
        "LOCAL_CONFIG_DIR",
        "list",
        "",
        "Directories whose files are read after the root file, in the order of their names.",
    ),
    Knob(
        "LOCAL_CONFIG_DIR_EXCLUDE_REGEXP",
        "text",
        EXCLUDED_FILES,
        "Names of files in LOCAL_CONFIG_DIR that are not read.",
    ),
    Knob(
        "LOCAL_CONFIG_FILE",
        "list",
        "",
        "Files that are read after LOCAL_CONFIG_DIR; or, with a final `|`, a command whose output is.",
    ),
    Knob("REQUIRE_LOCAL_CONFIG_FILE", "boolean", "true", "Whether a missing LOCAL_CONFIG_FILE is an error."),
    Knob(
        "USER_CONFIG_FILE",
        "path",
        "user_config",
        "A file in ~/.condor that is read last, if it exists. Root has none.",
    ),
]
