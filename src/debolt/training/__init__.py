"""The loops that fit a prior, with their validation and checkpoints."""
