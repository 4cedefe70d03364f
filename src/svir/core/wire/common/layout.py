"""The layout of text blocks, which the model defines because `rewrite_text` also maintains it."""

from svir.core.model.layout import TextBlock, pack, unpack

__all__ = ["TextBlock", "pack", "unpack"]
