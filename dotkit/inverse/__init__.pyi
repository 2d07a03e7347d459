from .linear.minimum_norm import minimum_norm as minimum_norm
from .linear.tikhonov import TikhonovOperator as TikhonovOperator
from .linear.tikhonov import tikhonov as tikhonov
from .maximum_entropy.mem import mem as mem
from .maximum_entropy.settings import AveragedSettings as AveragedSettings
from .maximum_entropy.settings import TiledSettings as TiledSettings
from .smoothing import smooth as smooth
