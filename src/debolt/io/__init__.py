"""File formats, and the boundary at which a user's data and noise become a schema and observations."""
