"""Pure functions of what was recorded."""
