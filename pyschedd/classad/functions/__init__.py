"""The built-in functions, in families that are imported on first use. See `registry`."""
