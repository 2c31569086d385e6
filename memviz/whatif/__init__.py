"""Predicts what other allocators would do, by making a recorded pool's requests of them."""
