from . import decoding as decoding
from . import fnirs as fnirs
from . import geometry as geometry
from . import inverse as inverse
from . import light as light
from . import meg as meg
from . import multiecho as multiecho
from . import response as response
from . import sfdi as sfdi
from . import spectra as spectra
from . import validation as validation
from . import workflow as workflow
from .core.exceptions import DataWarning as DataWarning
from .core.exceptions import FileFormatError as FileFormatError
from .core.exceptions import InputError as InputError
from .core.exceptions import OutputError as OutputError
from .core.exceptions import SizeLimitError as SizeLimitError
from .core.exceptions import SolverError as SolverError
from .core.io.netcdf import load as load
from .core.io.netcdf import save as save

__version__: str
