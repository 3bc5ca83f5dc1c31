"""The neural prior: a network from a tilt to the posterior. Its estimator and its records load without PyTorch."""
