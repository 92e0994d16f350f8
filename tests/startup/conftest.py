"""These tests run in the PyTorch environment of tests/python, with bench/ on the path."""

import os

import pytest

from commands import programs

os.environ.setdefault("LAYERNORM_TYPE", "torch")  # Protenix's own needs nvcc


@pytest.fixture(scope="session")
def setting(tmp_path_factory):
    """Small models on the CPU. Each checkpoint is made when a test first asks for it."""
    return programs.Setting(tmp_path_factory.mktemp("downloads"), cpu=True, small=True)
