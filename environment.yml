name: regdial
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  - pip:
      - torch==2.13.0
      - -e .[dev]
