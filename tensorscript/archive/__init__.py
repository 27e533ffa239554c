"""Saved modules: the file, its weights, and the objects that are made from it."""
