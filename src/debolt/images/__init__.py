"""Denoising images of any size by their patches."""
