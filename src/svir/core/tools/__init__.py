"""Running the tools that a model asks for."""

from svir.core.tools.runner import ToolError, Tools

__all__ = ["ToolError", "Tools"]
