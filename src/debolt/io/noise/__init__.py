"""From a noise as users give it, with names, files and patterns, to a channel with plain numbers."""
