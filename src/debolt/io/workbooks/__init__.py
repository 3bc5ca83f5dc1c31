"""Excel workbooks: reading their cells, changing some in a copy of the file, and writing new ones."""
