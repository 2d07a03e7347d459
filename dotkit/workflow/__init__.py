"""From a recording to haemoglobin on the cortex, as the command and the dashboard do it."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
