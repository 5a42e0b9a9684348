"""Generates docs/reference/knobs.md, the reference page of knobs, on standard output."""

from pyschedd.settings.knob import Knob
from pyschedd.settings.knob_table import SECTIONS

_TITLES = {
    "pool": "The pool and its configuration",
    "daemon": "The daemon",
    "queue": "The queue",
    "submit": "Submission",
    "matching": "Slots and matchmaking",
    "execute": "Running jobs",
    "containers": "Containers and interactive jobs",
    "eventlog": "Event logs and mail",
    "injection": "Transforms and submit requirements",
    "tools": "Commands",
    "network": "The network",
    "spooling": "Spooled jobs",
    "service": "The system service",
    "operations": "Operations",
    "dag": "DAGs",
    "testing": "Pools for tests",
}
_HEADER = """# Knobs

Every knob that pyschedd reads. Those that HTCondor lacks start with `PYSCHEDD_`, and a `*` stands for a
name of your choosing. [Configuration](configuration.md) explains the language and the types.

This page is made from the table in `pyschedd/settings/knobs/`, by
`python -m pyschedd.settings.reference > docs/reference/knobs.md`.
"""


def render_page() -> str:
    lines = [_HEADER]
    for section, knobs in SECTIONS.items():
        if knobs:
            lines += [
                f"## {_TITLES[section]}\n",
                "| Knob | Type | Default | Meaning |",
                "| --- | --- | --- | --- |",
            ]
            lines += [*map(_format_row, knobs), ""]
    return "\n".join(lines)


def _format_row(knob: Knob) -> str:
    cells = [f"`{knob.name}`", knob.type, f"`{knob.default}`" if knob.default else "", knob.description]
    return "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in cells) + " |"


if __name__ == "__main__":
    print(render_page(), end="")
