"""Generated leaf images, which any network can learn in a few steps."""

import numpy as np
from PIL import Image, ImageDraw


def draw_leaf(rng, has_spots, background=None):
    """Return an image of a green ellipse, and the ellipse's box."""
    image = Image.new("RGB", (240, 180), background or tuple(rng.integers(170, 220, 3)))
    x, y = rng.integers(10, 90), rng.integers(10, 60)
    box = [x, y, x + rng.integers(100, 140), y + rng.integers(80, 110)]
    draw = ImageDraw.Draw(image)
    draw.ellipse(box, fill=(40, rng.integers(110, 160), 40))
    for spot in rng.uniform(0.25, 0.75, (14 * has_spots, 2)):
        draw.circle(tuple(box[:2] + spot * np.subtract(box[2:], box[:2])), 4, fill=(90, 40, 10))
    return image, np.array(box, float)


def write_boxed_dataset(directory, names, count, seed=0):
    """Write the YOLO layout. Images with an odd index have spots, and the second of `names`."""
    rng = np.random.default_rng(seed)
    for name in ("images", "labels"):
        (directory / name).mkdir(parents=True)
    (directory / "classes.txt").write_text("\n".join(names))
    for index in range(count):
        image, box = draw_leaf(rng, index % 2)
        image.save(directory / f"images/{index}.png")
        row = np.concatenate([(box[:2] + box[2:]) / 2, box[2:] - box[:2]]) / (image.size * 2)
        (directory / f"labels/{index}.txt").write_text(" ".join(map(str, [index % 2, *row])))


def write_single_leaf_dataset(directory, names, count, seed=0):
    """Write class directories of leaves on grey, labelled as in `write_boxed_dataset`."""
    rng = np.random.default_rng(seed)
    for index in range(count):
        image, box = draw_leaf(rng, index % 2, background=(180, 180, 190))
        (class_directory := directory / names[index % 2]).mkdir(parents=True, exist_ok=True)
        image.crop(tuple(box + [-9, -9, 9, 9])).save(class_directory / f"{index}.png")


def write_no_leaf_dataset(directory, count, seed=0):
    """Write images of smooth noise in the class directory `no_leaf`."""
    rng = np.random.default_rng(seed)
    (directory / "no_leaf").mkdir(parents=True)
    for index in range(count):
        noise = Image.fromarray(rng.integers(0, 256, (6, 8, 3), np.uint8))
        noise.resize((240, 180)).save(directory / f"no_leaf/{index}.png")
