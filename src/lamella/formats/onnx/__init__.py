"""ONNX files; docs/formats/onnx.md says what is read and written."""

from lamella.core.extras import require

require("onnx", "onnx", "reading or writing ONNX")

from lamella.formats.onnx.reader import read  # noqa: E402
from lamella.formats.onnx.writer import check, files, validate  # noqa: E402

__all__ = ["check", "files", "read", "validate"]
