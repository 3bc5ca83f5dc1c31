"""Finding the cells of a table that are likely to be wrong, with no noise given."""
