"""Renders a report as terminal tables, as plots, and as an HTML page."""
