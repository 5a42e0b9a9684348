"""The definitions in PERSISTENT_CONFIG_DIR."""

import pytest

from pyschedd.daemon.service.config_overrides import apply_overrides
from pyschedd.settings.errors import ConfigError
from pyschedd.settings.loader import from_text


def test_a_directory_that_other_users_can_write_is_refused(tmp_path):
    (tmp_path / ".config.SCHEDD.COLOR").write_text("COLOR = red\n")
    settings = from_text(f"ENABLE_PERSISTENT_CONFIG = true\nPERSISTENT_CONFIG_DIR = {tmp_path}", "SCHEDD")
    apply_overrides(settings, {}, {})
    assert settings.get_text("COLOR") == "red"
    tmp_path.chmod(0o1777)
    with pytest.raises(ConfigError, match="other users may write"):
        apply_overrides(settings, {}, {})
