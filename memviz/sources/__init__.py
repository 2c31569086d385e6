"""A module for each library that can be watched. `source.py` says what each must have."""
