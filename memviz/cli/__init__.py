"""The `memviz` command."""
