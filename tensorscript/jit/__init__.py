"""Calling compiled code: which variant fits a call, how one is made when none does, and what crosses the border."""

from tensorscript.backend.systems import host_system

# Before any of it touches what only Linux has. The markers, which eager code uses too, work everywhere.
host_system()
