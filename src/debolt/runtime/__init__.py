"""Threads, random streams, compiled kernels, progress and errors: what everything else runs on."""
