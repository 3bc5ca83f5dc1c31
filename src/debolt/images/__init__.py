"""Denoising pictures of any size by their patches."""
