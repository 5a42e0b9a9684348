"""The front end for the native protocol, on the Unix socket."""
