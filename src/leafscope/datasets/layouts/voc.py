"""The Pascal VOC layout: one XML file per photo."""

from collections import defaultdict
from pathlib import Path
from xml.etree.ElementTree import Element

from defusedxml import ElementTree

from leafscope.datasets.dataset import parse_split_name
from leafscope.datasets.directory import DatasetDirectory, normalise_name, read_lines
from leafscope.datasets.entries import AnnotationEntry, RawBox, parse_number
from leafscope.datasets.notes import MISSING_PHOTO_NOTE, UNREADABLE_ANNOTATION_NOTE

_BOX_TAGS = ("xmin", "ymin", "xmax", "ymax")


def read_entries(directory: DatasetDirectory, _: Path | None) -> list[AnnotationEntry] | None:
    """Read every VOC annotation file in `directory`; a `LayoutReader`."""
    if not (documents := _parse_documents(directory)):
        return None
    image_sets = _read_image_sets(directory, {normalise_name(path.stem) for path in documents})
    paired_photos = {path: directory.find_paired_photo(path) for path in documents}
    claimed_photos = set(paired_photos.values())
    entries = []
    for path, document in documents.items():
        # The file stem takes precedence, because <filename> is stale after photos are renamed.
        reference = _get_text(document, "filename") or path.stem
        photo = paired_photos[path] or directory.find_referenced_photo(reference, path)
        if photo is None or (not paired_photos[path] and photo in claimed_photos):
            directory.notes.add_case(MISSING_PHOTO_NOTE, path)
            continue
        boxes = tuple(map(_parse_box, document.iterfind("{*}object")))
        width, height = (parse_number(_get_text(document, "size", t)) for t in ("width", "height"))
        default_split = directory.get_split(photo) or directory.get_split(path)
        for split in image_sets.get(normalise_name(path.stem), (default_split,)):
            entry = AnnotationEntry(photo, split, boxes=boxes, declared_size=(width, height))
            entries.append(entry)
    return entries


def _parse_documents(directory: DatasetDirectory) -> dict[Path, Element]:
    """Return the root element of each XML file whose root is <annotation>."""
    documents = {}
    for path in directory.list_files(".xml"):
        try:
            document = ElementTree.parse(path).getroot()
            if document is not None and document.tag.rpartition("}")[2] == "annotation":
                documents[path] = document
        except (ElementTree.ParseError, ValueError, LookupError, OSError) as error:
            directory.notes.add_case(UNREADABLE_ANNOTATION_NOTE, path, error)
    return documents


def _read_image_sets(directory: DatasetDirectory, stems: set[str]) -> dict[str, list[str]]:
    """Return the splits of each of the annotation `stems`, from the lists in ImageSets/Main."""
    splits = defaultdict(list)
    # `trainval` is read last, and assigns to `train` only the photos that no other list has.
    for path in sorted(directory.list_files(".txt"), key=_is_trainval):
        is_image_set = normalise_name(path.parent.name) in ("main", "imagesets")
        split = "train" if _is_trainval(path) else parse_split_name(path.stem)
        if split and (is_image_set or path.parent == directory.root):
            for line in read_lines(path):
                stem = normalise_name(line if normalise_name(line) in stems else Path(line).stem)
                if stem not in stems:
                    directory.notes.add_case("Skipped listed photos that have no XML file", line)
                elif not (stem in splits and _is_trainval(path)):
                    splits[stem].append(split)
    return splits


def _is_trainval(path: Path) -> bool:
    return normalise_name(path.stem) == "trainval"


def _get_text(element: Element, *tags: str) -> str:
    """Return the text of the descendant at the path `tags`, in any XML namespace."""
    return element.findtext("/".join(f"{{*}}{tag}" for tag in tags), "").strip()


def _parse_box(element: Element) -> RawBox:
    x0, y0, x1, y1 = (parse_number(_get_text(element, "bndbox", tag)) for tag in _BOX_TAGS)
    # VOC coordinates are 1-based and inclusive at both ends.
    return RawBox(_get_text(element, "name"), (x0 - 1, y0 - 1, x1, y1))
