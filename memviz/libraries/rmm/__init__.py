"""RMM: its live source, and the reader of its logs."""
