"""Fit and score with one tool, in its own environment. The job is JSON on standard input."""

import json
import sys
import time


def load_leafscope():
    """Return a function that fits Leafscope on a directory and returns its scorer."""
    from leafscope import anomaly
    from leafscope.anomaly import fitting  # noqa: F401  (imports are not timed for either tool)

    def fit_model(directory):
        model = anomaly.fit(directory, out="model", overwrite=True)
        return lambda photos: [result.score for result in model.score(photos)]

    return fit_model


def load_patchcore():
    """Return a function that fits PatchCore on a directory and returns its scorer."""
    import torch
    from anomalib.data import Folder
    from anomalib.data.utils import read_image
    from anomalib.engine import Engine
    from anomalib.models import Patchcore

    Patchcore()  # downloads the weights

    def fit_model(directory):
        model = Patchcore()
        splits = {"test_split_mode": "none", "val_split_mode": "none"}
        photos = Folder("healthy", normal_dir=directory, num_workers=0, **splits)
        Engine(accelerator="cpu", limit_val_batches=0).fit(model, datamodule=photos)
        model.eval()

        def score_photos(paths):
            with torch.inference_mode():
                batch = torch.stack([read_image(path, as_tensor=True) for path in paths])
                return model.model(model.pre_processor(batch)).pred_score.flatten().tolist()

        return lambda paths: [
            s for n in range(0, len(paths), 8) for s in score_photos(paths[n:][:8])
        ]

    return fit_model


def time_call(function, argument):
    """Return the seconds that `function(argument)` takes, and its result."""
    start = time.perf_counter()
    result = function(argument)
    return time.perf_counter() - start, result


if __name__ == "__main__":
    job = json.load(sys.stdin)
    fit_model = {"leafscope": load_leafscope, "patchcore": load_patchcore}[sys.argv[1]]()
    fit_seconds, score_photos = time_call(fit_model, job["fit"])
    single = [time_call(score_photos, [photo])[0] for photo in job["score"][:33]][3:]
    batch, scores = time_call(score_photos, job["score"])
    timings = {"fit": fit_seconds, "single": single, "batch": batch, "scores": scores}
    print("\n" + json.dumps(timings))
