# PyTorch for the CPU and the three models, on the one Python that they all support.
name: attnjit-torch
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pytorch-cpu
  - nomkl
  - pytest
  # What the models' networks import. Their data pipelines need more.
  - einops
  - ml-collections
  - optree
  - pytorch-lightning
  - scipy
  - pip
  # The models' pins conflict, so with-torch installs these without their dependencies.
  - pip:
      - openfold3==0.5.1
      - boltz==2.2.1
      - protenix==2.0.0
      - biotite==1.6.0
      - einx==0.3.0
      - fairscale==0.4.13
      - frozendict
      - gemmi
      - rdkit
