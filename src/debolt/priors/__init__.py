"""Laws P(y) for clean rows that can be tilted."""
