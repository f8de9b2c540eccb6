# PyTorch, to compare with. `./run bench` creates it in .env-pytorch/.
name: kiln-pytorch
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.13
  - pytorch-cpu=2.14.1
  - numpy=2.5.4
  - safetensors=0.7.0
  - matplotlib-base=3.11.2
  - pip
  - pip:  # conda-forge has no recent build of these that goes with this PyTorch.
      - onnx==1.24.0
      - onnxruntime==1.32.0
      - openvino==2026.5.1
      - transformers==5.27.1
