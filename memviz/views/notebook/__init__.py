"""The dashboard as a widget, and its updates."""
