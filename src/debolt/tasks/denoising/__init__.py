"""`Denoiser`, and the three paths behind it: tables, counts and images."""
