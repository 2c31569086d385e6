"""The runtime of `memviz run` and the `MEMVIZ_*` variables, inside each process of a job."""
