"""The ways into other libraries, shared by `watch()` and `install()` so that they compose."""
