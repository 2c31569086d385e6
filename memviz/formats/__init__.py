"""Files: recordings, what other tools write, and exports."""
