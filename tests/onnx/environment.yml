# What checks the exported files. `./run test` creates it in .env-onnx/.
name: kiln-onnx
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.13
  - onnx=1.20.0
  - onnxruntime=1.24.2=*cpu
  - safetensors=0.7.0
