"""What the dialects are made with: typed attributes, a shared syntax, builders, and text."""
