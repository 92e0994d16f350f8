# Everything that ./dev needs to build, test and lint attnjit.
name: attnjit
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Build. The old sysroot keeps the binaries portable to glibc 2.28.
  - gxx_linux-64=13
  - sysroot_linux-64=2.28
  - cmake>=3.25
  - ninja
  - ccache
  - pkg-config
  # Libraries
  - cli11
  - dlpack>=1.0
  - fmt
  - libcurl>=8.5,<8.21 # later builds pull in ICU too
  - libsqlite=3.53.3 # a version with no build that pulls in 40 MB of ICU
  - mbedtls=3
  - nlohmann_json
  - pugixml
  - rapidjson
  - xxhash
  - yaml-cpp
  - zlib
  - zstd
  # GPU compilers, loaded at run time
  - hip-runtime-amd=6.3.3
  - cuda-nvrtc=13.0
  # Tests. The wave simulator builds kernels for the host with clang.
  - catch2>=3
  - clangxx=19
  - compiler-rt=19
  - minio-server
  - python=3.12
  - pip
  - pytest
  # Lint
  - clang-tools=19
  - mypy
  - ruff
