"""The estimator that makes every choice itself."""
