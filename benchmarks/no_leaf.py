"""Count the `no_leaf` results on scikit-image's sample images, none of which is in training."""

from importlib.resources import files

from common import MODELS

import leafscope

# Its other files are stacks and animations, not single images.
samples = sorted(
    str(p) for p in files("skimage.data").iterdir() if p.name.endswith((".png", ".jpg"))
)
for model in MODELS:
    missed = [r for r in leafscope.diagnose(samples, model=model) if r.status != "no_leaf"]
    print(f"{model}: {len(samples) - len(missed)} of {len(samples)} are no_leaf")
    for result in missed:
        print(" ", result.source, result.status, result.label)
