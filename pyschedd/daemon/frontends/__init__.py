"""The protocols that the daemon serves. A front end only translates."""
