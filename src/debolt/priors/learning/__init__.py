"""What learners share: folds, EM, stopping, validation and checkpoints."""
