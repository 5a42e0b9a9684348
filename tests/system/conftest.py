"""The service on Debian 13 under QEMU. `make test-system` builds the image and runs these tests."""

import os

collect_ignore_glob = [] if os.environ.get("PYSCHEDD_TEST_SYSTEM") else ["test_*.py"]
