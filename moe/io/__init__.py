"""Files: tables, the model file and ONNX."""
