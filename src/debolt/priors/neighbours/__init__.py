"""Models that predict a cell from the rows before and after it, and from the other rows of its group."""
