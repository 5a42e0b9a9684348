"""Other users can read a hold reason, so it must not quote the environment."""

import pytest


@pytest.mark.parametrize(
    "attributes",
    [
        {"Environment": "A='hush"},
        {"Environment": "hush"},
        {"Env": "=hush"},
        {"Environment": b'[KEY = "hush"]'},
    ],
)
async def test_a_malformed_environment_is_not_quoted_in_the_hold_reason(harness, attributes):
    reason = (await harness.run_job("true", **attributes)).attributes["HoldReason"]
    assert "Environment" in reason
    assert "hush" not in reason
