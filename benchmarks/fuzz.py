"""Fuzz one of our parsers or codecs, with atheris.

    make fuzz FUZZ="TARGET [-max_total_time=300] [libFuzzer's other options]"

The targets are in harness/fuzz_targets.py. Add what is found to REGRESSIONS there.
"""

import runpy
import sys
import tempfile
from pathlib import Path

import atheris

TARGETS_PATH = Path(__file__).parents[1] / "harness/fuzz_targets.py"


def main() -> None:
    with atheris.instrument_imports(include=["pyschedd", "pyschedd_protocol"]):
        module = runpy.run_path(str(TARGETS_PATH))
    if len(sys.argv) < 2 or sys.argv[1] not in module["SEEDS"]:
        sys.exit(f"{__doc__}\nTargets: {', '.join(module['SEEDS'])}")
    name, *options = sys.argv[1:]
    with tempfile.TemporaryDirectory() as corpus:
        for index, seed in enumerate(module["SEEDS"][name]):
            Path(corpus, str(index)).write_bytes(seed)
        atheris.Setup(
            [sys.argv[0], "-timeout=10", *options, corpus], lambda data: module["run_target"](name, data)
        )
        atheris.Fuzz()


if __name__ == "__main__":
    main()
