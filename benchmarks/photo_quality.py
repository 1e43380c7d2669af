"""Wrong answers on degraded healthy photos, and lost coverage, without and with the quality check.

Usage: python benchmarks/photo_quality.py DATA [SPLIT]    SPLIT is `valid` by default.
"""

import io
import sys
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
import PIL.Image
from common import MODELS, format_table

import leafscope
from leafscope.datasets import read_dataset
from leafscope.diagnosis.decisions import aggregate_leaves
from leafscope.imaging.decoder import decode_image
from leafscope.imaging.geometry import resize_pixels
from leafscope.inference.findings import PHOTO_ISSUES
from leafscope.inference.workers import map_in_threads
from leafscope.knowledge.labels import LabelMatcher, is_healthy, load_catalogue
from leafscope.training import degradations
from leafscope.training.degradations import apply_gains

# Each degradation gets every second healthy photo, in turn; enlarging gets every eighth.
PHOTO_STEP, LARGE_PHOTO_STEP = 2, 8


def create_relative_blur(blur, fraction, *arguments):
    """Return `blur` with a size that is a `fraction` of the photo's longer side."""
    return lambda pixels: blur(pixels, fraction * max(pixels.shape), *arguments)


def enlarge_and_blur(pixels, sigma):
    """Resize to 12 megapixels, then blur by `sigma` pixels."""
    return degradations.apply_gaussian_blur(resize_pixels(pixels, (4032, 3024)), sigma)


DEGRADATIONS = {
    "Purple": partial(apply_gains, gains=(1.5, 0.55, 1.6)),
    "Purple, linear": partial(apply_gains, gains=(1.5, 0.55, 1.6), linear=True),
    "Purple, faint": partial(apply_gains, gains=(1.1, 0.88, 1.12)),
    "Red": partial(apply_gains, gains=(1.5, 0.7, 0.6)),
    "Red, linear": partial(apply_gains, gains=(1.5, 0.7, 0.6), linear=True),
    "Blue": partial(apply_gains, gains=(0.6, 0.8, 1.5)),
    "Sodium": partial(apply_gains, gains=(1.4, 0.95, 0.35)),
    "Tungsten, linear": partial(apply_gains, gains=(1.5, 1, 0.45), linear=True),
    "Green shade net": partial(apply_gains, gains=(0.6, 1.1, 0.7)),
    "Exposure x 0.12": partial(apply_gains, gains=0.12),
    "Exposure x 0.3": partial(apply_gains, gains=0.3),
    "Exposure x 1.8": partial(apply_gains, gains=1.8),
    "Exposure x 3": partial(apply_gains, gains=3),
    "Gaussian blur, 0.4%": create_relative_blur(degradations.apply_gaussian_blur, 0.004),
    "Gaussian blur, 1.5%": create_relative_blur(degradations.apply_gaussian_blur, 0.015),
    "Defocus, 1.5%": create_relative_blur(degradations.apply_defocus_blur, 0.015),
    "Motion blur, 5%": create_relative_blur(degradations.apply_motion_blur, 0.05, 30),
    "12 MP, Gaussian blur, 30 px": partial(enlarge_and_blur, sigma=30),
}


def diagnose_twice(name, source):
    """Return the diagnosis without the quality check, and the real one."""
    model = leafscope.load(name)
    analysis = model.analyse_photo(source, model.workers.get_single_threaded())
    rules = model.get_rules()
    checked = model.prepare_diagnosis(source, analysis)(rules)
    if checked.reason not in PHOTO_ISSUES:
        return checked, checked
    blank = leafscope.Diagnosis(source="", model=name, status="no_leaf")
    if analysis.predict_leaf_probability() < model.spec.thresholds.has_leaf:
        return blank, checked
    detections = analysis.detect_leaves(model.spec.thresholds.leaf_score)
    leaves = model.classify_leaves(analysis, rules, *detections)
    return aggregate_leaves(blank, leaves), checked


def is_answered(result):
    """Return whether the model did not abstain."""
    return result.status in ("healthy", "diseased")


def score_degraded(job):
    """Return (models, without and with the check, wrong and abnormal and refused) flags."""
    sample, title = job
    pixels = DEGRADATIONS[title](decode_image(sample.path).pixels)
    PIL.Image.fromarray(pixels).save(jpeg := io.BytesIO(), "JPEG", quality=85)
    return [
        [
            (is_answered(r) and r.label not in sample.labels, r.abnormal, r.reason in PHOTO_ISSUES)
            for r in diagnose_twice(name, jpeg.getvalue())
        ]
        for name in MODELS
    ]


def score_original(sample):
    """Return (models, without and with the check, answered and refused) flags."""
    pairs = (diagnose_twice(name, sample.path) for name in MODELS)
    return [[(is_answered(r), r.reason in PHOTO_ISSUES) for r in pair] for pair in pairs]


def print_table(first_column, metric_names, groups):
    """Print mean flags in percent. The last of `metric_names` is shown only with the check."""
    rows = []
    for title, flags in groups.items():
        cells = []
        for before, after in 100 * np.mean(flags, axis=0):
            cells += [f"{b:.1f} to {a:.1f}" for b, a in zip(before[:-1], after[:-1], strict=True)]
            cells.append(f"{after[-1]:.1f}")
        rows.append([title, len(flags), *cells])
    columns = [f"`{name}`: {measure}" for name in MODELS for measure in metric_names]
    print(format_table([first_column, "Photos", *columns], rows), end="\n\n", flush=True)


def read_samples(data, source, split):
    """Return the samples of `split` in the data set `source`."""
    # Coffee has no validation split, and the check never learnt from it.
    dataset = read_dataset(data / source, LabelMatcher(load_catalogue()))
    return dataset.split("train" if source == "coffee" else split)


def main(data, split="valid"):
    """Print the tables for unchanged and for degraded photos."""
    sources = ("plantdoc", "plantvillage", "beans", "coffee")
    samples = {source: read_samples(Path(data), source, split) for source in sources}
    originals = {name: list(map_in_threads(score_original, samples[name])) for name in sources}
    print_table("Unchanged, %", ("answered", "refused"), originals)

    by_degradation, by_source = defaultdict(list), defaultdict(list)
    for source in sources[:2]:
        healthy = [s for s in samples[source] if s.labels and all(map(is_healthy, s.labels))]
        jobs = [
            (sample, title)
            for index, title in enumerate(DEGRADATIONS)
            for sample in healthy[
                index % PHOTO_STEP :: LARGE_PHOTO_STEP if "12 MP" in title else PHOTO_STEP
            ]
        ]
        for (_, title), flags in zip(jobs, map_in_threads(score_degraded, jobs), strict=True):
            by_degradation[title].append(flags)
            by_source[source].append(flags)
    print_table("Healthy, %", ("wrong", "abnormal", "refused"), by_degradation | by_source)


if __name__ == "__main__":
    main(*sys.argv[1:])
