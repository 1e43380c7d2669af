"""Time one tool in its own environment: JSON lines of sources in, and of seconds out.

Usage: python worker.py field|fast    or    python worker.py yolo11s|yolo11n default|int8
"""

import json
import os
import sys
import time
from pathlib import Path

CLASS_COUNT = 29  # PlantDoc's


def load_leafscope(name):
    """Return a function that diagnoses a file or directory with the model `name`."""
    from leafscope.diagnosis.api import load

    model = load(name)

    def predict_source(source):
        results = list(model.stream(source, tiles="off"))  # one pass, as the peers make
        assert not any(result.error for result in results)
        return results

    return predict_source


def load_yolo(name, precision):
    """Return a function that runs YOLO on OpenVINO, exporting it on first use."""
    from ultralytics import YOLO

    directory = f"{name}{'_int8' * (precision == 'int8')}_openvino_model"
    # Weights do not change the network's time. Untrained, it has no boxes, so NMS costs nothing.
    if not os.path.exists(directory):
        options = {"quantize": 8, "data": "calibration.yaml"} if precision == "int8" else {}
        architecture = YOLO(f"{name}.yaml").model.yaml | {"nc": CLASS_COUNT}
        Path(f"{name}.yaml").write_text(json.dumps(architecture))
        YOLO(f"{name}.yaml").export(format="openvino", imgsz=640, **options)
    model = YOLO(directory, task="detect")
    return lambda source: [result.boxes for result in model(source, stream=True, verbose=False)]


if __name__ == "__main__":
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # the tools' own messages
    predict_source = (load_yolo if sys.argv[1].startswith("yolo") else load_leafscope)(
        *sys.argv[1:]
    )
    for line in sys.stdin:
        seconds = []
        for source in json.loads(line):
            start = time.perf_counter()
            results = predict_source(source)
            seconds.append((time.perf_counter() - start) / len(results))
        print(json.dumps(seconds), file=replies, flush=True)
