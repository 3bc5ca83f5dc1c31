"""A sampler that draws the columns of a table one after another, each given those before it."""
