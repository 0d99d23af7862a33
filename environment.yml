# From the checkout: micromamba create -f environment.yml (or conda env create), then activate "workbench".
name: workbench
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - anywidget>=0.9
  - c-compiler
  - cloudpickle>=2
  - jinja2>=3.1
  - jupyterlab>=4
  - matplotlib-base>=3.8
  - ml_dtypes>=0.5.4
  - numpy>=2
  - onnx>=1.22
  - onnxruntime>=1.26
  - pandas>=2.2
  - pillow>=10.3
  - pyyaml>=6
  - safetensors>=0.4.1
  - tqdm>=4.66
  - pip
  - pip:
      - -e .
