"""Knobs of pools for tests. All but the machines and the rules are read once, at the start."""

from pyschedd.settings.knob import Knob

KNOBS = [
    Knob("PYSCHEDD_TESTING", "boolean", "false", "Allow faults. Simulation and a manual clock imply it."),
    Knob(
        "PYSCHEDD_EXECUTOR", "text", "local", "Where jobs run: `local`, `pool` (HTCondor's), or `simulated`."
    ),
    Knob("PYSCHEDD_CLOCK", "text", "real", "`real`, or `manual` for a clock that advances only on request."),
    Knob("PYSCHEDD_CLOCK_START", "integer", "1767225600", "Where a manual clock starts, in Unix time."),
    Knob("PYSCHEDD_CLOCK_TICK", "integer", "1", "The resolution of a manual clock's timers, in seconds."),
    Knob("PYSCHEDD_MACHINE_*", "text", "", "A record that describes simulated machines of this name."),
    Knob("PYSCHEDD_SIMULATE_*", "text", "", "A record that says what some simulated jobs do."),
]
