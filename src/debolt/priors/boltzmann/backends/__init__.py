"""Where arrays live and chains run."""
