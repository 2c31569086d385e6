"""Real allocators that feed the recorder, and synced memory."""
