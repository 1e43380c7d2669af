"""A study's YAML file. The field names are its keys, which docs/study.md describes."""

import os
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic
import yaml
from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt, model_validator

from leafscope.baselines.backbone import InitialWeights
from leafscope.baselines.config import BaselineConfig, create_baseline_config
from leafscope.baselines.methods import DEFAULT_METHOD
from leafscope.core.errors import UsageError, format_validation_error
from leafscope.diagnosis.manifest import BaselineTarget
from leafscope.inference.model_directory import list_shipped_models
from leafscope.synth.generation import DEFAULT_MAX_COUNT, DEFAULT_MIN_COUNT
from leafscope.training.trainer import Precision

LAB_ARM, MIXED_ARM = "lab", "lab+field"
GRID_SEARCH_FIELDS = ("rate", "epsilon")


def _resolve_path(path: Path, info: pydantic.ValidationInfo) -> Path:
    """Expand variables and `~`, relative to the directory in the validation context."""
    resolved: Path = (info.context or Path()) / os.path.expanduser(os.path.expandvars(path))
    if not resolved.exists():
        raise ValueError(f"there is no file or directory {resolved}")
    return resolved


def _wrap_scalar(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


ExistingPath = Annotated[Path, pydantic.AfterValidator(_resolve_path)]
OneOrMore = pydantic.BeforeValidator(_wrap_scalar)


class StudyMethod(BaseModel, frozen=True, extra="allow"):
    """A method's name, optionally with fields of `BaselineConfig` as extra keys."""

    method: str
    name: str | None = None
    targets: Annotated[tuple[BaselineTarget, ...], OneOrMore] = ("classes", "leaves")
    backbone_weights: ExistingPath | None = None
    from_scratch: bool = False
    views: PositiveInt | None = None
    foliage: bool = False

    @model_validator(mode="before")
    @classmethod
    def _expand_name(cls, value: Any) -> Any:
        return {"method": value} if isinstance(value, str) else value

    @property
    def title(self) -> str:
        """The method's name in tables and record directories."""
        return self.name or self.method

    @property
    def initial_weights(self) -> InitialWeights:
        """The origin of the backbone's weights."""
        return InitialWeights(self.backbone_weights, self.from_scratch)

    def list_configs(self, preset: str, target: BaselineTarget = "classes") -> list[BaselineConfig]:
        """Return a configuration for each combination of the values of `GRID_SEARCH_FIELDS`."""
        settings = self.model_extra or {}
        if self.views or self.foliage:
            raise UsageError(f"{self.title}: `views` and `foliage` are for {DEFAULT_METHOD} only")
        if reserved := {"target", "kind", "preset"} & settings.keys():
            raise UsageError(f"{self.title}: a study sets {min(reserved)} itself")
        grid = {key: _wrap_scalar(settings[key]) for key in GRID_SEARCH_FIELDS if key in settings}
        points = (settings | dict(zip(grid, row, strict=True)) for row in product(*grid.values()))
        return [create_baseline_config(self.method, preset, target=target, **p) for p in points]


class SyntheticArm(BaseModel, frozen=True, extra="forbid"):
    """A `folder` of images, leaves from a `generator`, or a number of `scenes` of lab leaves."""

    folder: ExistingPath | None = None
    generator: ExistingPath | None = None
    gate: bool = True
    fewest: NonNegativeInt = DEFAULT_MIN_COUNT
    most: PositiveInt = DEFAULT_MAX_COUNT
    scenes: PositiveInt | None = None
    masks: ExistingPath | None = None

    @model_validator(mode="after")
    def _check_fields(self) -> Self:
        if sum(map(bool, (self.folder, self.generator, self.scenes))) != 1:
            raise ValueError("give exactly one of folder, generator and scenes")
        if self.fewest > self.most:
            raise ValueError(f"fewest ({self.fewest}) is more than most ({self.most})")
        return self


class StudyConfig(BaseModel, frozen=True, extra="forbid"):
    """The data sets, settings and methods of a study."""

    field: ExistingPath
    lab: ExistingPath | None = None
    preset: Literal["paper", "small"] = "paper"
    precision: Precision = "32-true"
    seeds: Annotated[tuple[NonNegativeInt, ...], OneOrMore] = Field((0,), min_length=1)
    classifiers: Annotated[tuple[StudyMethod, ...], OneOrMore] = ()
    arms: Annotated[tuple[str, ...] | None, OneOrMore] = None
    shares: Annotated[tuple[Annotated[float, Field(gt=0, le=1)], ...], OneOrMore] = (1.0,)
    synthetic: dict[str, SyntheticArm] = {}
    detectors: Annotated[tuple[StudyMethod, ...], OneOrMore] = ()
    two_stage: Annotated[tuple[StudyMethod, ...], OneOrMore] = ()
    models: Annotated[tuple[str, ...], OneOrMore] = ()

    @property
    def selected_arms(self) -> tuple[str, ...]:
        """The arms of the lab-to-field experiment; all of them by default."""
        return self.arms or (LAB_ARM, MIXED_ARM, *self.synthetic)


def read_study_config(path: Path) -> StudyConfig:
    """Read and check a study's YAML file. Paths in it are relative to its directory."""
    try:
        config = StudyConfig.model_validate(yaml.safe_load(path.read_bytes()), context=path.parent)
    except yaml.YAMLError as error:
        raise UsageError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    except pydantic.ValidationError as error:
        raise UsageError(f"{path}: {format_validation_error(error)}") from error
    _check_config(config)
    names = map(os.path.expandvars, config.models)
    models = [name if name in list_shipped_models() else str(path.parent / name) for name in names]
    return config.model_copy(update={"models": tuple(models)})


def _check_config(config: StudyConfig) -> None:
    """Raise now for anything that would otherwise stop the study after hours of training."""
    if not any(method_lists := (config.classifiers, config.detectors, config.two_stage)):
        raise UsageError("the study has no classifiers, detectors or two_stage methods")
    if config.classifiers and not config.lab:
        raise UsageError("the lab-to-field experiment needs `lab`, a data set of lab photos")
    if {LAB_ARM, MIXED_ARM} & config.synthetic.keys():
        raise UsageError(f"`synthetic` cannot use the names {LAB_ARM} and {MIXED_ARM}")
    if unknown := {*config.selected_arms} - {LAB_ARM, MIXED_ARM, *config.synthetic}:
        raise UsageError(f"an arm is {LAB_ARM}, {MIXED_ARM} or in `synthetic`, not {min(unknown)}")
    if any(len({method.title for method in methods}) < len(methods) for methods in method_lists):
        raise UsageError("a method is listed twice; give each a `name`")
    for method in config.classifiers:
        if method.method == DEFAULT_METHOD:
            if method.model_extra or method.initial_weights != InitialWeights():
                raise UsageError(f"{DEFAULT_METHOD} takes only `name`, `views` and `foliage` here")
        elif method.list_configs(config.preset)[0].kind != "classifier":
            raise UsageError(f"{method.title} is not a classifier")
    for method in (*config.detectors, *config.two_stage):
        if method.method == DEFAULT_METHOD:
            raise UsageError(f"train {DEFAULT_METHOD} with `leafscope train`; list it in `models`")
        is_detector = method.list_configs(config.preset)[0].kind == "detector"
        has_other_target = {*method.targets} - {"classes", "leaves"}
        if method in config.detectors and (not is_detector or has_other_target):
            raise UsageError(f"{method.title}: `detectors` takes a detector of classes or leaves")
