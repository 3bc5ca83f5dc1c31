"""One step of a machine's training, and its settings."""
