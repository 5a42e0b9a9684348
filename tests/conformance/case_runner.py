"""Shell cases, each run in a new pool and compared with the recorded output of HTCondor.

NAME.sh starts in an empty directory, with the functions of prelude.sh. A line `# knob: NAME=VALUE` configures
its pool. NAME.expected was recorded with HTCondor's 25.7 commands and 23.9 daemons.
"""

import os
import pwd
import re
import subprocess
import sys
from pathlib import Path

TEST_DIRECTORY = Path(__file__).parent
CASES = [
    case for case in sorted(TEST_DIRECTORY.glob("cases/*.sh")) if "\n# only: wire\n" not in case.read_text()
]
USER = pwd.getpwuid(os.getuid()).pw_name
COMMON_KNOBS = ["NUM_CPUS=4", "MEMORY=4096", "UID_DOMAIN=localdomain", "FILESYSTEM_DOMAIN=localdomain"]
NORMALIZATION_PATTERNS = [
    (r"^-- (Schedd|Submitter): .*$", r"-- \1: SCHEDD"),
    (r"<\d+\.\d+\.\d+\.\d+:\d+[^>\n]*>", "<ADDRESS>"),
    (r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d", "TIMESTAMP"),
    (r" *\b\d{1,2}/\d{1,2} +\d\d:\d\d(:\d\d)?", " DATE"),
    (r" *\b\d+\+\d\d:\d\d:\d\d", " DURATION"),
    (r"[ \t]+$", ""),
]


def normalize_user_name(text):
    """Return the lines of `text` with the user's name replaced, and spaces collapsed where its length shifts
    columns.
    """
    text = re.sub(rf"\b{re.escape(USER)}\b", "USER", text)
    return [re.sub(" +", " ", line) if "USER" in line else line for line in text.splitlines()]


def read_knobs(case):
    """Return the knobs that `case` sets with `# knob:` lines."""
    return re.findall(r"^# knob: (.+)$", case.read_text(), re.M)


def check_case(case, directory, pool_knobs=COMMON_KNOBS):
    """Run `case` in a new pool under `directory`, and assert that it prints its expected output."""
    knobs = [*pool_knobs, *read_knobs(case)]
    work_directory = directory / "work"
    work_directory.mkdir()
    script = [
        "timeout",
        "-k",
        "5",
        "120",
        "bash",
        "-c",
        '. "$0"; . "$1" ""',
        TEST_DIRECTORY / "prelude.sh",
        case,
    ]
    with (directory / "output").open("w") as output:
        subprocess.run(
            [sys.executable, "-m", "pyschedd", "run", *(f"--set={knob}" for knob in knobs), "--", *script],
            cwd=work_directory,
            env=os.environ | {"USER": USER},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    text = (directory / "output").read_text(errors="replace").replace(str(work_directory), "WORK")
    for pattern, replacement in NORMALIZATION_PATTERNS:
        text = re.sub(pattern, replacement, text, flags=re.M)
    assert normalize_user_name(text) == normalize_user_name(
        case.with_suffix(".expected").read_text(errors="replace")
    )
