"""ONNX inference that all features share: sessions, model directories, encoder and heads."""
