"""matplotlib figures, drawn from the same parts as the dashboard."""
