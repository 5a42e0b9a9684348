"""Knobs of the job event log and of mail."""

from pyschedd.settings.knob import Knob

KNOBS = [
    Knob(
        "DEFAULT_USERLOG_FORMAT_OPTIONS",
        "list",
        "",
        "How job event logs are written: any of XML, JSON, UTC, SUB_SECOND, ISO_DATE and LEGACY",
    ),
    Knob(
        "PYSCHEDD_LOG_PATIENCE",
        "real",
        "5",
        "Timeout in seconds for a request that waits on a blocked job event log",
    ),
    Knob("EVENT_LOG", "path", "", "A log that gets the events of every job"),
    Knob("EVENT_LOG_FORMAT_OPTIONS", "list", "", "As DEFAULT_USERLOG_FORMAT_OPTIONS, for EVENT_LOG"),
    Knob("EVENT_LOG_USE_XML", "boolean", "false", "The same as XML in EVENT_LOG_FORMAT_OPTIONS"),
    Knob(
        "EVENT_LOG_MAX_SIZE",
        "integer",
        "$(MAX_EVENT_LOG)",
        "Bytes at which EVENT_LOG is rotated; 0 for never",
    ),
    Knob("MAX_EVENT_LOG", "integer", "1000000", "The older name of EVENT_LOG_MAX_SIZE"),
    Knob(
        "EVENT_LOG_MAX_ROTATIONS", "integer", "1", "How many old files of EVENT_LOG are kept; 0 never rotates"
    ),
    Knob("SENDMAIL", "text", "sendmail", "The program that sends mail, run with -t -i"),
    Knob("MAIL", "path", "/usr/bin/mail", "The program that sends mail if there is no SENDMAIL, run with -s"),
    Knob("MAIL_FROM", "text", "", "The sender of mail about jobs"),
    Knob("EMAIL_DOMAIN", "text", "", "Completes addresses that have no @; UID_DOMAIN if empty"),
    Knob("EMAIL_SIGNATURE", "text", "", "Text that ends each mail about a job"),
]
