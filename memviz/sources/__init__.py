"""One module for each library that can be watched. Each has `start`, `refresh` and `stop`."""
