"""ExecuTorch, through the runtime that its Python package holds."""
