"""A package for each library. `capture/source.py` says what its `source.py` must have."""
