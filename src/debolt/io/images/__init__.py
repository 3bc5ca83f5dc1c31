"""Image formats, one to a module. `debolt.files.images` chooses among them."""
