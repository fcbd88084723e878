"""Runs parts of PyTorch networks in onnxruntime, where that is quicker on a CPU."""
