"""What the dashboard draws, as plain data."""
