"""The training loop, and the watch kept over it."""
