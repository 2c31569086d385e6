"""PyTorch: its live source, and the reader of its snapshots."""
