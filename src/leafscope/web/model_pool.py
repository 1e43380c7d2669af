"""The state that routes share: the loaded models, and the threads that process photos."""

import asyncio
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from leafscope.core.errors import UsageError
from leafscope.diagnosis.model import Model
from leafscope.inference.workers import count_workers

T = TypeVar("T")


class ModelPool:
    """Models by name; the first is the default. A client can select one, but never a directory."""

    def __init__(self, models: Iterable[Model]) -> None:
        self.models: dict[str, Model] = {}
        self._executor = ThreadPoolExecutor(count_workers())
        for model in models:
            self.add_model(model)

    def add_model(self, model: Model) -> None:
        """Add `model`. The mapping is replaced, since other threads may be iterating over it."""
        if self.models.get(model.spec.name, model).spec != model.spec:
            raise UsageError(f"two different models are called '{model.spec.name}'")
        self.models = {**self.models, model.spec.name: model}

    def get_model(self, name: str | None) -> Model:
        """Return the model called `name`, or the default one."""
        if name and name not in self.models:
            raise UsageError(f"no model is called '{name}'; there are: {', '.join(self.models)}")
        return self.models[name or next(iter(self.models))]

    async def run_in_thread(self, function: Callable[[], T]) -> T:
        """Call `function` once a worker thread is free, and return its result."""
        return await asyncio.wrap_future(self._executor.submit(function))
