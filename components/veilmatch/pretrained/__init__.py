"""Makes model directories from published ONNX files, with no training and no PyTorch."""
