"""NumPy's array data."""
