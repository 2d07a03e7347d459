"""Denoising multi-echo fMRI by the signal's dependence on echo time."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
