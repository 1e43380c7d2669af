"""ONNX Runtime sessions with the options that all networks use."""

import os

import onnxruntime

from leafscope.core.types import Array

onnxruntime.disable_telemetry_events()


def count_usable_cores() -> int:
    """Return the number of CPU cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class OnnxSession:
    """A thread-safe CPU session for one serialised ONNX graph."""

    def __init__(self, graph: bytes, threads: int) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        # Otherwise one session's idle threads keep spinning and slow down the next session.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])

    def __call__(self, **inputs: Array) -> list[Array]:
        """Run the graph and return its outputs in their declared order."""
        return list(self._session.run(None, inputs))

    def run_named(self, **inputs: Array) -> dict[str, Array]:
        """Run the graph and return its outputs by name."""
        names = [output.name for output in self._session.get_outputs()]
        return dict(zip(names, self(**inputs), strict=True))
