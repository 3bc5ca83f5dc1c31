"""Denoising a trained model, by running the Blahut-Arimoto algorithm on its own samples (Li and Chen, 2020)."""
