"""How much of an MEG measure's variance is the site's, the subject's or the visit's."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
