# PyTorch for the CPU, on the oldest Python that the package supports.
name: attnjit-torch
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.10
  - pytorch-cpu
  - nomkl
  - pytest
