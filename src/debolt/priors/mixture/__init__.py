"""One mixture, over families of components."""
