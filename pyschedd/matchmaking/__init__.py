"""Slots, the matchmaker, fair share and match analysis."""
