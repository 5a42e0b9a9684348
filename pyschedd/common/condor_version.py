"""The HTCondor version that pyschedd reports. Programs select their options by this number."""

from pyschedd.common.version import VERSION

CONDOR_RELEASE = (25, 7, 2)
CONDOR_VERSION = "$CondorVersion: {}.{}.{} 2026-03-01 BuildID: pyschedd-{} $".format(*CONDOR_RELEASE, VERSION)
