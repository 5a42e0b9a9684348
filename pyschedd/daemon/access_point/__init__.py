"""The parts that a daemon needs only to run jobs in HTCondor pools: the one that it joins, and FLOCK_TO."""
