from .diffusion import Diffusion as Diffusion
from .engine import Engine as Engine
from .engine import Fluence as Fluence
from .engine import Optodes as Optodes
from .forward import fluence as fluence
from .forward import sensitivity as sensitivity
from .medium import Medium as Medium
from .properties import tissue_properties as tissue_properties
