"""Tables of ratings: who gave which label to which item."""
