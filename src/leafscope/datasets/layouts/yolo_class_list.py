"""A YOLO class list such as `classes.txt` or `obj.names`: line n names class index n - 1."""

from collections.abc import Collection
from pathlib import Path

from leafscope.core.errors import DatasetError
from leafscope.datasets.directory import normalise_name, read_text


def is_class_list(path: Path) -> bool:
    """Return whether `path` has one of the conventional names of a class list."""
    return normalise_name(path.name) in ("classes.txt", "classes.names", "obj.names")


def read_class_list(path: Path, used_indices: Collection[float]) -> dict[str, str]:
    """Return the class names by index. A blank line occupies an index, as in Darknet and LabelImg.

    Raises:
        DatasetError: `used_indices`, from the label files, suggest that blank lines are skipped.
    """
    lines = [line.strip() for line in read_text(path).rstrip().split("\n")]
    names = {str(index): name for index, name in enumerate(lines) if name}
    ambiguous = [index for index, name in enumerate(lines) if not name and index in used_indices]
    # LabelImg counts leading blank lines when it writes labels, and skips them when it reads.
    if not lines[0] and len(lines) - 1 not in used_indices:
        ambiguous.insert(0, 0)
    if ambiguous:
        raise DatasetError(
            f"{path} line {ambiguous[0] + 1} is blank, so the class indices are ambiguous. Write "
            f"the name of class {ambiguous[0]} there, or delete the line if it is not a class"
        )
    return names
