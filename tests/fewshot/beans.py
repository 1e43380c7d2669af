"""A few real bean photos, under class names that a user might choose."""

import shutil

CLASS_NAMES = {"healthy": "control", "bean_rust": "=rust", "angular_leaf_spot": "Mancha <b>angular"}


def write_bean_dataset(data, root):
    """Copy six training photos of each class into class directories under `root`."""
    for published_name, name in CLASS_NAMES.items():
        (root / name).mkdir(parents=True)
        for photo in sorted((data / "beans/train" / published_name).iterdir())[:60:10]:
            shutil.copyfile(photo, root / name / photo.name)
    return root


def list_validation_photos(data):
    """Return six validation photos of each class, mapped to their class names."""
    return {
        photo: name
        for published_name, name in CLASS_NAMES.items()
        for photo in sorted((data / "beans/valid" / published_name).iterdir())[:6]
    }
