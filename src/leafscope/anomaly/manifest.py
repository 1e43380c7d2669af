"""The manifest of an anomaly model."""

from typing import Literal

from pydantic import Field

from leafscope.anomaly.autoencoder_detector import AutoencoderSettings
from leafscope.inference.capture_reader import CaptureReader
from leafscope.inference.encoder import Preprocessing
from leafscope.inference.model_directory import FrozenModel, Manifest


class TrainingOutlier(FrozenModel):
    """A photo that was supplied as healthy but scored far above the others."""

    source: str
    score: float


class AnomalySpec(Manifest):
    """An anomaly model's settings.

    Attributes:
        preprocessing: Set for the `patches` method.
        autoencoder: Set for the `ano-ae` methods.
        photos: The number of training photos that were scored.
        finds_leaves: False if no leaf was found in most training photos. A photo without a leaf is
            then scored as a whole frame, instead of getting the status `no_leaf`.
        suspects: The outliers among the training photos.
        healthy_scores: Held-out scores, which give the threshold for any false-alarm rate.
    """

    task: Literal["anomaly"] = "anomaly"
    method: str
    reader: CaptureReader
    preprocessing: Preprocessing | None = None
    autoencoder: AutoencoderSettings | None = None
    false_alarm: float
    threshold: float
    photos: int
    finds_leaves: bool = True
    suspects: tuple[TrainingOutlier, ...] = ()
    healthy_scores: tuple[float, ...] = Field(min_length=2)
