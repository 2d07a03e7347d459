"""Matplotlib figures in one style. None needs OpenGL or a display."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
