"""What users ask for: denoising data or a model, curves, estimates, and Li and Chen's experiments."""
