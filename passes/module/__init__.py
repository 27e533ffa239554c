"""Passes on the `module` stage that stay there: cloning, and the steps of quantization.

The examples in their docstrings leave out types.
"""
