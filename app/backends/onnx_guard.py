"""Keeps an ONNX file from reading other files. A model is stored alone, so no path in it can lead to its own data."""

from pathlib import Path

# A file that names another holds one of these words: the key of external data, or a precompiled node's operator.
_TELLTALES = (b"location", b"EPContext")


def require_self_contained(path: Path) -> None:
    content = path.read_bytes()
    if any(word in content for word in _TELLTALES):
        # Importing onnx takes longer than loading most models, and would count as their load time.
        from app.backends.onnx_nodes import refuse_other_files

        refuse_other_files(content)
