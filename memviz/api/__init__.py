"""`watch()`, `open()` and what they share. It hands the libraries to the rest."""
