"""The sections of the knob table, each named after the component that reads it."""
