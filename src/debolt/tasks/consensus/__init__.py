"""The true label of each item, from raters or tests that each have error rates of their own."""
