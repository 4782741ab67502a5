"""ONNX's graphs as plain data, and what their operators mean. Nothing here imports onnx."""
