import os
import tempfile

import pytest
import torch

# One cache for the run, which its workers and child processes inherit.
if "TENSORSCRIPT_CACHE_DIR" not in os.environ:
    _cache = tempfile.TemporaryDirectory(prefix="tensorscript-tests-")
    os.environ["TENSORSCRIPT_CACHE_DIR"] = _cache.name
# An operator that lacks a definition must fail its test, and not quietly run in torch.
os.environ["TENSORSCRIPT_CALL_TORCH"] = "0"


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _grad_mode_restored():
    """A call of a torch.jit model, which some tests compare with, can leave autograd turned off."""
    with torch.enable_grad():
        yield
