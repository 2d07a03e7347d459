"""Reading what a Matplotlib figure contains."""

import numpy as np
from matplotlib.text import Text


def get_text(figure):
    return "\n".join(text.get_text() for text in figure.findobj(Text))


def get_images(figure):
    return [np.asarray(image.get_array()) for axes in figure.axes for image in axes.images]
