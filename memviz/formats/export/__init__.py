"""CSV, pandas and Perfetto."""
