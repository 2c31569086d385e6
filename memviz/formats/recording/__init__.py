"""The `.memviz` format: its chunks, its writer and its reader."""
