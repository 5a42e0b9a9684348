"""The daemon's components for a test pool. Other pools use none of them."""
