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
  - onnx=1.22.0
  - onnxruntime=1.30.0=*_cpu
