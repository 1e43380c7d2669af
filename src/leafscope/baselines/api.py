"""`train --method` for the published methods."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from leafscope.baselines.backbone import InitialWeights
from leafscope.baselines.config import create_baseline_config
from leafscope.baselines.fitting import BaselineJob, fit_baseline
from leafscope.core.errors import UsageError
from leafscope.core.progress import ProgressCallback, ignore_progress
from leafscope.core.types import ONLY_LABEL
from leafscope.datasets import train_and_valid
from leafscope.datasets.lesion_boxes import read_lesion_boxes
from leafscope.diagnosis.api import load
from leafscope.diagnosis.model import Model
from leafscope.training import sources as data_sources
from leafscope.training.feature_cache import get_cache_directory
from leafscope.training.trainer import Hardware, warn_if_slow


def train_baseline(
    dataset: str | Path,
    *,
    out: str | Path,
    method: str,
    preset: str = "paper",
    lab: str | Path | None = None,
    synthetic: Sequence[str | Path] = (),
    healthy: str | Sequence[str] = (),
    no_healthy: bool = False,
    backbone_weights: str | Path | None = None,
    from_scratch: bool = False,
    precision: str = "32-true",
    devices: int = 1,
    nodes: int = 1,
    seed: int = 0,
    licence: str | None = None,
    credits: str = "",
    cache: str | Path | None = None,
    overwrite: bool = False,
    progress: ProgressCallback = ignore_progress,
    log: Callable[[str], None] = print,
    **settings: Any,
) -> Model:
    """Train a published method, write the model to `out` and return it.

    `leafscope.train` describes the arguments. `settings` are fields of `BaselineConfig`.
    """
    config = create_baseline_config(method, preset, **settings)
    hardware = Hardware(precision, devices, nodes)
    weights = InitialWeights(Path(backbone_weights) if backbone_weights else None, from_scratch)
    if seed < 0:
        raise UsageError(f"seed must be at least 0, not {seed}")
    with hardware.reserve_output(out := Path(out), overwrite):
        if config.target == "areas":
            if lab or synthetic:
                raise UsageError("--lab and --synthetic have whole leaves, and no infected areas")
            areas = read_lesion_boxes(Path(dataset))
            for note in areas.notes:
                log(f"{areas.name}: {note}")
            sources = [data_sources.DataSource(areas.name, "field", *train_and_valid(areas, seed))]
        else:
            sources = [data_sources.read_source(dataset, "field", seed, log)]
        sources += [data_sources.read_source(lab, "lab", seed, log)] if lab else []
        sources += data_sources.read_synthetic_sources(synthetic, sources, log)
        if config.target not in ONLY_LABEL:
            sources = data_sources.mark_healthy_classes(sources, healthy, no_healthy)
        elif healthy:
            raise UsageError(f"--healthy does not apply to --target {config.target}")
        warn_if_slow(preset, log)
        job = BaselineJob(config, sources, weights, seed, hardware)
        fitted = fit_baseline(job, out.resolve().name, get_cache_directory(cache), progress, log)
        fitted.write_directory(out, overwrite, licence, credits)
    return load(out.resolve())
