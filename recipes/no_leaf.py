"""Build a data set without leaves from Debian packages, PlantDoc's backgrounds and noise.

Usage: python recipes/no_leaf.py PLANTDOC OUT    (needs apt-get and dpkg; installs nothing)
"""

import re
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import PIL.Image

from leafscope.core.errors import ImageError
from leafscope.datasets import read_dataset
from leafscope.imaging.decoder import decode_image
from leafscope.training import backgrounds

# Package, glob pattern, maximum number of files, and number of crops from each file.
PACKAGES = [
    ("openclipart-png", "**/png/people/**/*.png", 60, 0),
    ("openclipart-png", "**/png/**/*.png", 160, 0),
    ("lomiri-wallpapers-16.04", "**/*.jpg", 20, 5),
    ("lomiri-wallpapers-20.04", "**/*.jpg", 20, 5),
    ("opencv-doc", "**/examples/data/*.[jp][pn]g", 90, 1),
    ("opencv-doc", "**/html/*.jpg", 160, 0),
]
MAY_SHOW_LEAVES = re.compile(
    "plant|food|decorat|lea[fv]|tree|flower|aloe|butterfly|squirrel|seeding|greentock|dragonfly"
    "|wine_by|life_by|picture_|kleiber|(left|right)[01][2-9]",
    re.IGNORECASE,
)


def download_images(directory: Path, rng: np.random.Generator) -> Iterator[backgrounds.NamedImage]:
    """Unpack `PACKAGES` in `directory`, and yield their images and random crops of them."""
    for package, pattern, max_count, crop_count in PACKAGES:
        if not (root := directory / package).exists():
            subprocess.run(["apt-get", "download", "-qq", package], cwd=directory, check=True)
            archive = next(directory.glob(f"{package}_*.deb"))
            subprocess.run(["dpkg", "-x", archive, root], check=True)
        files = [path for path in sorted(root.glob(pattern)) if not path.is_symlink()]
        files = [path for path in files if not MAY_SHOW_LEAVES.search(str(path.relative_to(root)))]
        for index in rng.permutation(len(files))[:max_count]:
            try:
                pixels = decode_image(files[index], 800 * 800).pixels
            except ImageError:  # a few drawings exceed the size limit
                continue
            yield files[index].name, pixels
            for _ in range(crop_count):
                side = max(1, int(min(pixels.shape[:2]) * rng.uniform(0.3, 0.7)))
                _, region = backgrounds.sample_square(pixels.shape[1::-1], side, rng)
                yield files[index].name, pixels[region]


def build_no_leaf_dataset(plantdoc: Path, output_directory: Path) -> Path:
    """Write the data set unless `output_directory` exists, and return that directory."""
    if output_directory.exists():
        return output_directory
    rng, partial_directory = np.random.default_rng(0), output_directory.with_suffix(".partial")
    samples = read_dataset(plantdoc).split("train")
    with tempfile.TemporaryDirectory() as download_directory:
        sources = {
            "packaged": download_images(Path(download_directory), rng),
            "background": backgrounds.extract_backgrounds(samples, rng),
            "generated": backgrounds.generate_noise_images(rng),
        }
        for kind, images in sources.items():
            for index, (original_name, pixels) in enumerate(images):
                split = "valid" if zlib.crc32(original_name.encode()) % 5 == 0 else "train"
                directory = partial_directory / split / "no_leaf"
                directory.mkdir(parents=True, exist_ok=True)
                PIL.Image.fromarray(pixels).save(directory / f"{kind}_{index:04}.jpg", quality=90)
    return partial_directory.rename(output_directory)


if __name__ == "__main__":
    build_no_leaf_dataset(Path(sys.argv[1]), Path(sys.argv[2]))
