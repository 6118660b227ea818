name: regdial
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - nltk_data
  - pip
  - pip:
      - torch==2.13.0
      - -e .[dev]
