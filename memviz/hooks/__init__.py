"""The ways into other libraries, of which `watch()` and `install()` share some."""
