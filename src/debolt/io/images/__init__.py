"""Image formats, one to a module. `debolt.files.pictures` chooses among them."""
