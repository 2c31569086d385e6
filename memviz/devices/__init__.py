"""Where memory comes from: a CUDA GPU or the host's RAM."""
