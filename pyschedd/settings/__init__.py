"""HTCondor's configuration language. Each definition records its file and line."""
