"""Image reconstruction: minimum norm (MNE), Tikhonov and maximum entropy on the mean (MEM)."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
