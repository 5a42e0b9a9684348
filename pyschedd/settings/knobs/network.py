"""Knobs of the CEDAR listener, tokens and the collector."""

from pyschedd.common.version import VERSION
from pyschedd.settings.knob import Knob

KNOBS = [
    Knob(
        "NETWORK_INTERFACE",
        "text",
        "127.0.0.1",
        "The address, interface or pattern to listen on; * is all of IPv4.",
    ),
    Knob("PYSCHEDD_PORT", "integer", "0", "The TCP port. 0 is the last one used if it is free, or any."),
    Knob(
        "SCHEDD_ADDRESS_FILE", "path", "$(LOCAL_DIR)/schedd.address", "Where the daemon writes its address."
    ),
    Knob("SCHEDD_DAEMON_AD_FILE", "path", "$(LOCAL_DIR)/schedd.ad", "Where it writes its location ad."),
    Knob(
        "COLLECTOR_HOST",
        "list",
        "$(CONDOR_HOST)",
        "Where schedds are listed. This host, without a port: here.",
    ),
    Knob("COLLECTOR_PORT", "integer", "9618", "The port of a COLLECTOR_HOST that names none."),
    Knob(
        "PRIVATE_NETWORK_NAME",
        "text",
        "$(FULL_HOSTNAME)",
        "Daemons with the same value are reached at their private addresses, without CCB.",
    ),
    Knob("FLOCK_TO", "list", "", "The central managers of the pools to which jobs overflow, in order."),
    Knob("FLOCK_COLLECTOR_HOSTS", "list", "$(FLOCK_TO)", "Replaces FLOCK_TO."),
    Knob(
        "FLOCK_NEGOTIATOR_HOSTS",
        "list",
        "$(FLOCK_TO)",
        "Refused if it names other hosts than the collectors'.",
    ),
    Knob("FLOCK_INCREMENT", "integer", "1", "How many more pools are offered jobs in each step."),
    Knob("MIN_FLOCK_LEVEL", "integer", "0", "How many pools are offered jobs from the start."),
    Knob("FLOCK_BY_DEFAULT", "boolean", "true", "If false, a job flocks only to the pools in its FlockTo."),
    Knob("SCHEDDS_ARE_SUBMITTERS_FOR_FLOCKERS", "boolean", "false", "Refused if true."),
    Knob("CLASSAD_LIFETIME", "real", "900", "Seconds for which another schedd's ad is kept."),
    Knob("TRUST_DOMAIN", "text", "$(UID_DOMAIN)", "The issuer of the tokens that the pool accepts."),
    Knob("ALLOW_READ", "list", "", "USER@DOMAIN/HOST entries that may query. Default: the pool's users."),
    Knob("ALLOW_WRITE", "list", "", "Who may submit and change jobs. Default: the pool's users."),
    Knob("ALLOW_ADMINISTRATOR", "list", "", "Who may stop and reconfigure the pool. Default: super users."),
    Knob("ALLOW_DAEMON", "list", "", "Who may advertise a schedd, unless ALLOW_ADVERTISE_SCHEDD is set."),
    *(
        Knob(f"DENY_{level}", "list", "", f"Who is refused that level, even if ALLOW_{level} matches.")
        for level in ("READ", "WRITE", "ADMINISTRATOR", "DAEMON")
    ),
    Knob(
        "LEGACY_ALLOW_SEMANTICS", "boolean", "false", "Whether the DAEMON level falls back to WRITE's knobs."
    ),
    Knob("ALLOW_ADMIN_COMMANDS", "boolean", "true", "If false, only signals stop or reconfigure the daemon."),
    Knob(
        "SEC_DEFAULT_AUTHENTICATION_METHODS",
        "list",
        "FS, IDTOKENS",
        "The accepted methods, of these two. In each SEC_DEFAULT_ knob, a level may replace DEFAULT.",
    ),
    Knob("SEC_DEFAULT_INTEGRITY", "text", "OPTIONAL", "Has the same effect as SEC_DEFAULT_ENCRYPTION."),
    Knob("SEC_DEFAULT_SESSION_DURATION", "integer", "86400", "Seconds for which a session can be resumed."),
    Knob("SEC_DEFAULT_ENCRYPTION", "text", "OPTIONAL", "REQUIRED or PREFERRED encrypts on loopback too."),
    Knob("FS_LOCAL_DIR", "path", "/tmp", "The sticky directory for FS authentication of local clients."),
    Knob("SEC_PASSWORD_DIRECTORY", "path", "$(LOCAL_DIR)/passwords.d", "The directory of signing keys."),
    Knob(
        "SEC_TOKEN_POOL_SIGNING_KEY_FILE",
        "path",
        "$(SEC_PASSWORD_DIRECTORY)/POOL",
        "The key that signs tokens.",
    ),
    Knob(
        "SEC_TOKEN_REVOCATION_EXPR",
        "expression",
        "",
        "Refuse a token unless this is false for its claims (jti, sub, iat).",
    ),
    Knob("SEC_TOKEN_BLACKLIST_EXPR", "expression", "", "The older name of SEC_TOKEN_REVOCATION_EXPR."),
    Knob(
        "SEC_TOKEN_MAX_AGE", "integer", "-1", "Refuse tokens issued more seconds ago than this, if positive."
    ),
    Knob("SEC_ENABLE_TOKEN_FETCH", "boolean", "true", "Users may fetch tokens for themselves."),
    Knob("SEC_ISSUED_TOKEN_EXPIRATION", "integer", "-1", "The longest lifetime of those, if positive."),
    Knob("SEC_TOKEN_ISSUER_KEY", "text", "POOL", "The key that signs them by default."),
    Knob("SEC_TOKEN_FETCH_ALLOWED_SIGNING_KEYS", "list", "POOL AP", "The keys that a user may request."),
    Knob("SEC_TOKEN_DIRECTORY", "path", "", "A user's token directory. Default: ~/.condor/tokens.d."),
    Knob("SEC_TOKEN_SYSTEM_DIRECTORY", "path", "$(LOCAL_DIR)/tokens.d", "The daemon's token directory."),
    Knob("PYSCHEDD_VERSION", "text", VERSION, "Lets `if defined` distinguish pyschedd from HTCondor."),
]
