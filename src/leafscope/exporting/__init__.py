"""Export of the whole diagnosis pipeline as one ONNX graph."""
