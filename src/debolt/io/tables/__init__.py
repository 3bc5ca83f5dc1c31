"""Tables, in files and in memory: what their cells mean, and giving them back as they came."""
