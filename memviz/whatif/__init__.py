"""Predicts what other allocators would do, by making a recorded pool's requests of them.

A replay differs from a rerun in these ways, beside those that the manual gives:

- A flush that released nothing leaves no event, and is not replayed. CuPy's flush of one stream is
  replayed for all. PyTorch does not say why it flushed, so a flush counts as forced if it was for a
  request that one capacity would have refused.
- Private pools outlast flushes until the trace releases one of their segments. Before PyTorch 2.12,
  a pool that was wholly released is not known to be one.
- PyTorch 2.12's own rule for ties is not modelled. From 2.13 it goes by age, as the replay does.
- An expandable segment never runs out of addresses, where PyTorch starts another at 1.125 times the
  size of the GPU. It checks a cap before it rounds to pages, so a peak can pass the cap by a page.
"""
