"""The runner as a service of its own, which systemd starts when the daemon connects to its socket."""

import os
import secrets
import sys

from pyschedd.execute import runner
from pyschedd.execute.local.cgroups import Cgroup


def _set_up_delegated_cgroup() -> Cgroup | None:
    try:
        if cgroup := Cgroup.get_current():
            cgroup.enable_subtree(os.getpid())
    except OSError as error:
        print(f"jobs get no cgroups, so their memory is only sampled: {error}", file=sys.stderr)
        return None
    return cgroup


if __name__ == "__main__":
    runner.main(None, secrets.token_hex(8), _set_up_delegated_cgroup())
