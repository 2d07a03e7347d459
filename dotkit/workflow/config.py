"""The typed configuration of an fNIRS analysis, and the presets of the papers."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, ClassVar, Self, Unpack

from dotkit.core.intervals import Interval
from dotkit.fnirs.io.read_options import ReadOptions
from dotkit.fnirs.preprocessing.config import (
    PREPROCESSING_PRESETS,
    PreprocessingConfig,
    PreprocessingOptions,
)
from dotkit.fnirs.statistics.options import ModelOptions
from dotkit.inverse.registry import INVERSE_METHODS, MethodName, MethodSettings

METHODS = tuple(INVERSE_METHODS)


class PrepareOptions(PreprocessingOptions, total=False):
    """The keyword arguments of `prepare`."""

    window: Interval


@dataclass(frozen=True, kw_only=True)
class AnalysisConfig:
    """Every setting of an analysis, from the file to the image or the GLM.

    Results hold it in their attribute ``config``. It does not include the head.

    Parameters
    ----------
    reading
        Keyword arguments of `dotkit.fnirs.read`.
    preprocessing
        The preprocessing chain. The GLM omits its filter.
    window
        The epoch, in s from each onset.
    method
        The inverse method: "mem", "minimum_norm" or "tikhonov".
    method_options
        Keyword arguments of that function in `dotkit.inverse`.
    glm
        Keyword arguments of `dotkit.fnirs.glm` that define the model.

    Examples
    --------
    >>> import dotkit as dk
    >>> config = dk.workflow.AnalysisConfig(method="tikhonov").update(motion="tddr")
    >>> config.preprocessing.motion
    'tddr'
    """

    __pydantic_config__: ClassVar = {"extra": "forbid"}

    reading: ReadOptions = field(default_factory=ReadOptions)
    preprocessing: PreprocessingConfig = field(default_factory=PreprocessingConfig)
    window: Interval = (-8.0, 22.0)
    method: MethodName = "mem"
    method_options: MethodSettings = field(default_factory=MethodSettings)
    glm: ModelOptions = field(default_factory=ModelOptions)

    def update(self, **options: Unpack[PrepareOptions]) -> Self:
        """Return a copy with another window or other preprocessing settings.

        Parameters
        ----------
        **options
            ``window``, and any keyword argument of `dotkit.fnirs.preprocess`.

        Returns
        -------
        AnalysisConfig
        """
        changes: dict[str, Any] = dict(options)
        window = changes.pop("window", self.window)
        return replace(self, window=window, preprocessing=replace(self.preprocessing, **changes))

    def to_dict(self) -> dict[str, Any]:
        """Return the settings as nested dictionaries, as results and files hold them.

        Returns
        -------
        dict
        """
        return asdict(self)


PRESETS = {
    "default": AnalysisConfig(),
    "cai2022": AnalysisConfig(
        preprocessing=PREPROCESSING_PRESETS["cai2022"],
        method_options={"variant": "original", "omega1": 0.3, "omega2": 0.5},
    ),
    "tripathy2021": AnalysisConfig(
        preprocessing=PREPROCESSING_PRESETS["tripathy2021"],
        method="tikhonov",
        # The paper's lambda1 of 0.01 is for voxels. On the cortex alone it would fit the noise.
        method_options={"lambda1": 0.1, "lambda2": 0.1, "smoothing": 3.0},
    ),
}
