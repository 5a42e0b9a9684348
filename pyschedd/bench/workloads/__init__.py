"""The workloads. Each is a function of a `Trial`, and is listed in `catalog`."""
