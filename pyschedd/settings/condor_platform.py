"""The platform string that pyschedd reports beside its HTCondor version."""

from pyschedd.settings.settings import Settings


def format_condor_platform(settings: Settings) -> str:
    return "$CondorPlatform: {}-{}_{} $".format(
        *map(settings.get_text, ("ARCH", "OPSYSNAME", "OPSYSMAJORVER"))
    )
