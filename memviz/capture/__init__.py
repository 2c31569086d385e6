"""What lives in the watched process: the recorder, call stacks, polling and the hooks."""
