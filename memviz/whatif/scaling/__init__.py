"""Predicts a job at another size, from runs of it at a few small ones."""
