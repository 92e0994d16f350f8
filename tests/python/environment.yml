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
  # What the models' networks import.
  - einops
  - ml-collections
  - optree
  - pytorch-lightning
  - scipy
  # What their command lines and data pipelines import too.
  - biopython
  - boto3
  - click
  - msgpack-python
  - numba
  - pandas
  - pillow
  - psutil
  - pydantic
  - requests
  - scikit-learn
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
      - awscrt
      - biotraj
      - chembl_structure_pipeline
      - fair-esm
      - func_timeout
      - ihm
      - kalign-python
      - lmdb
      - mashumaro
      - memory_profiler
      - modelcif
      - pdbeccdutils
