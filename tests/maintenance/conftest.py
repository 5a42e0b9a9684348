from tests.reliability.conftest import crashed_store, data, old_store, run_cli

__all__ = ["crashed_store", "data", "old_store", "run_cli"]
