from .head import Head as Head
from .landmarks import landmark_name as landmark_name
from .montages import grid as grid
from .probe import Probe as Probe
from .registration import register as register
from .surface import Surface as Surface
from .template import atlas as atlas
