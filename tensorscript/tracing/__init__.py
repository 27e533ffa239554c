"""Tracing: running a module in eager PyTorch, and noting what it does. Everything here needs torch."""
