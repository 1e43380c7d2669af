"""Selection of a model's predictor: the only inference code that depends on the model's kind."""

from leafscope.diagnosis.manifest import BaselineKind, ModelFiles, ModelSpec
from leafscope.diagnosis.predictors.base import Predictor
from leafscope.diagnosis.predictors.baseline import BaselineAnalysis, BaselinePredictor
from leafscope.diagnosis.predictors.classifier import ClassifierAnalysis
from leafscope.diagnosis.predictors.detector import DetectorAnalysis
from leafscope.diagnosis.predictors.fewshot import FewShotPredictor
from leafscope.diagnosis.predictors.heads import HeadsPredictor
from leafscope.diagnosis.predictors.two_stage import TwoStageAnalysis
from leafscope.inference.encoder import Encoder

_BASELINE_ANALYSES: dict[BaselineKind, type[BaselineAnalysis]] = {
    "classifier": ClassifierAnalysis,
    "detector": DetectorAnalysis,
    "two_stage": TwoStageAnalysis,
}


def create_predictor(
    spec: ModelSpec, files: ModelFiles, threads: int, encoder: Encoder | None = None
) -> Predictor:
    """Create the predictor of a model, with `threads` intra-op threads per session.

    `encoder` replaces the encoder in `files`, for example with one that caches its features.
    """
    if spec.baseline:
        return BaselinePredictor(spec, files, threads, _BASELINE_ANALYSES[spec.baseline.kind])
    return (FewShotPredictor if spec.taught else HeadsPredictor)(spec, files, threads, encoder)
