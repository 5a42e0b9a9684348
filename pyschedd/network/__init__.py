"""TCP networking that the daemon and the commands share: addresses, tokens and the CEDAR client."""
