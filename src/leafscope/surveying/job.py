"""Inspection and diagnosis of a survey's files, in local threads or on a Ray cluster."""

import json
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from itertools import islice
from typing import Any

from leafscope.core.errors import DatasetError, ImageError, UsageError
from leafscope.diagnosis.manifest import ModelSpec
from leafscope.diagnosis.model import Model
from leafscope.diagnosis.predictors.base import Predictor
from leafscope.diagnosis.results import Diagnosis
from leafscope.diagnosis.tiling import Tiles
from leafscope.inference.workers import count_workers, map_in_threads
from leafscope.surveying.cache_key import compute_cache_key
from leafscope.surveying.inspection import FileInspection, inspect_file
from leafscope.surveying.store import ItemResult
from leafscope.surveying.thumbnails import compute_thumbnail
from leafscope.surveying.tree import STILL, ListedFile, PhotoTree, SurveyItem

BATCH_SIZE = 16  # items in a Ray task, and in a database transaction
MAX_RETRIES = 10  # of a Ray task whose worker or node died

_worker_models: dict[str, Model] = {}  # by cache key; a Ray worker runs many tasks


def split_batches(items: Iterable[Any]) -> Iterator[list[Any]]:
    """Split `items` lazily into lists of `BATCH_SIZE`."""
    items = iter(items)
    return iter(lambda: list(islice(items, BATCH_SIZE)), [])


@dataclass(frozen=True)
class SurveyJob:
    """The work on one photo tree. It runs on the Ray cluster at `ray_address`, if one is given."""

    tree: PhotoTree
    crop: str | None
    ray_address: str | None
    tiles: Tiles = "auto"

    def inspect_files(self, files: Iterable[ListedFile]) -> Iterable[FileInspection]:
        """Yield an inspection of each file, in any order."""
        if self.ray_address:
            return self._map_on_ray(SurveyJob._inspect_batch, files)
        return map_in_threads(partial(inspect_file, self.tree), files, count_workers())

    def diagnose_items(self, items: Iterable[SurveyItem], model: Model) -> Iterable[ItemResult]:
        """Yield a result for each item, in any order. Ray is sent the model, but no photo."""
        if self.ray_address:
            return self._map_on_ray(SurveyJob._diagnose_batch, items, model.spec, model.files)
        return model.workers.map_items(items, partial(self._diagnose_item, model))

    def _diagnose_item(self, model: Model, item: SurveyItem, predictor: Predictor) -> ItemResult:
        thumbnail = None
        try:
            analysis = model.analyse_photo(
                source := self.tree.read_item(item), predictor, self.tiles
            )
            diagnosis = model.prepare_diagnosis(source, analysis)(model.get_rules(self.crop))
            # The model's input saves a second decoding. Baselines and other bands have none.
            if item.second == STILL and analysis.preprocessed is not None:
                thumbnail = compute_thumbnail(analysis.preprocessed)
        except (ImageError, OSError) as error:
            cause = getattr(error, "strerror", None) or str(error)
            diagnosis = Diagnosis(source="", model=model.spec.name, status="error", error=cause)
        text = json.dumps(replace(diagnosis, source=item.name).to_dict())
        return ItemResult(item, text, diagnosis.status == "error", thumbnail)

    def _inspect_batch(self, files: list[ListedFile]) -> list[FileInspection]:
        self._require_tree()
        return [inspect_file(self.tree, file) for file in files]

    def _diagnose_batch(
        self, items: list[SurveyItem], spec: ModelSpec, files: Mapping[str, bytes]
    ) -> list[ItemResult]:
        self._require_tree()
        if (key := compute_cache_key(spec, self.crop)) not in _worker_models:
            _worker_models.clear()
            _worker_models[key] = Model(spec, files)
        predictor = _worker_models[key].workers.get_single_threaded()
        return [self._diagnose_item(_worker_models[key], item, predictor) for item in items]

    def _require_tree(self) -> None:
        if not self.tree.has_path():
            raise DatasetError(f"a node cannot see {self.tree.name}; all need it at the same path.")

    def _map_on_ray(
        self, method: Callable[..., list[Any]], items: Iterable[Any], *arguments: object
    ) -> Iterator[Any]:
        """Call `method(self, batch, *arguments)` for each batch of `items`, on one core each."""
        if not find_spec("ray"):
            raise UsageError('--ray needs the ray extra: in the source tree, pip install ".[ray]"')
        if (address := self.ray_address) == "local":
            raise UsageError("--ray takes a running cluster's address; one computer needs no Ray")
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        import ray

        was_connected = ray.is_initialized()
        try:
            if not was_connected:
                ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
        except (ValueError, OSError, ImportError) as error:
            raise UsageError(f"cannot join a Ray cluster at {address}: {error}") from error
        try:
            task = ray.remote(num_cpus=1, max_retries=MAX_RETRIES)(method)
            shared, batches = [ray.put(argument) for argument in arguments], split_batches(items)
            pending: list[Any] = []
            while True:
                max_pending = 2 * int(ray.cluster_resources().get("CPU", 0)) + 2
                new_batches = islice(batches, max(max_pending - len(pending), 0))
                pending += [task.remote(self, batch, *shared) for batch in new_batches]
                if not pending:
                    return
                finished, pending = ray.wait(pending)
                yield from ray.get(finished[0])
        except ray.exceptions.RayError as error:
            cause = str(getattr(error, "cause", error)).strip().splitlines()[-1]
            raise DatasetError(f"the cluster failed: {cause} Run it again to resume.") from error
        finally:
            if not was_connected:
                ray.shutdown()
