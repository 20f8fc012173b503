"""Write a trained agent as one ONNX file, which plays without Longstride."""
