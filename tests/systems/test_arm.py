"""The short part of `compare.py arm`."""

import os

import pytest
from compare import differences


@pytest.mark.skipif("CI" not in os.environ, reason="downloads a Python: run compare.py, or set CI")
def test_the_jit_runs_an_int8_network_on_aarch64(tmp_path):
    assert differences("arm", ["int8"], tmp_path) == {"int8": None}
