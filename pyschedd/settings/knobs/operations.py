"""Knobs for administrators: CPU limits for requests, and metrics."""

from pyschedd.settings.knob import Knob

KNOBS = [
    Knob(
        "PYSCHEDD_MAX_EVALUATION_TIME",
        "real",
        "10",
        "Seconds of CPU time that one request may spend on expressions. Beyond them it is refused.",
    ),
    Knob(
        "PYSCHEDD_MAX_POLICY_TIME",
        "real",
        "0.25",
        "CPU seconds in one time slice of policy or matching. Other requests run between slices.",
    ),
    Knob("PYSCHEDD_METRICS_PORT", "integer", "0", "The port of the Prometheus endpoint; 0 for none."),
    Knob("PYSCHEDD_METRICS_ADDRESS", "text", "127.0.0.1", "The address at which that endpoint listens."),
]
