"""Renders a report as one HTML page with inline SVG, no script and no external resource."""
