from .canvas import new_figure as new_figure
from .cortex import cortex_maps as cortex_maps
from .cortex import registration as registration
from .recording import block_averages as block_averages
from .recording import channel_quality as channel_quality
from .recording import signals as signals
from .recording import time_courses as time_courses
