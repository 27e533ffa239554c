"""Runs code that has no source on torch's own operators, so that torch's tracers and transforms can see them.

An ordinary call never comes here. A file may name anything, so every name is looked up in a closed table.
"""
