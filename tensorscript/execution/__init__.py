"""Calling compiled code: which variant fits a call, how one is made when none does, and what crosses the border."""
