"""Detection of a move into an archive directory, as opposed to a move to another plot."""

import re
from collections.abc import Callable
from pathlib import PurePosixPath

_MONTHS = (
    "jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
    "|oct(ober)?|nov(ember)?|dec(ember)?"
)
_ARCHIVE_NAME = re.compile(
    r"ar[ck]h?i[evw]|backup|归档|存档|архив|アーカイブ"
    rf"|(?<![a-z])(old(er)?|done|processed|previous|past|last|history|{_MONTHS})(?![a-z])"
    r"|^20\d\d($|\D|[01]\d)",
    re.IGNORECASE,
)


def is_archive_move(
    old_path: str, new_path: str, is_link: bool, has_path: Callable[[str], bool]
) -> bool:
    """Return whether the file keeps the plot that it had at `old_path`.

    Args:
        old_path: The earlier path within the tree.
        new_path: The present path within the tree.
        is_link: `new_path` passes through a symbolic link.
        has_path: Whether a directory is in the tree. One that is missing was renamed.
    """
    old_directory, new_directory = (PurePosixPath(path).parent for path in (old_path, new_path))
    old_names, new_names = old_directory.parts, new_directory.parts
    if old_names == new_names:
        return False
    new_count, old_count = (
        sum(bool(_ARCHIVE_NAME.search(name)) for name in names) for names in (new_names, old_names)
    )
    if new_count > old_count:
        return True
    is_nested = bool(old_names) and new_names[-len(old_names) :] == old_names
    return (is_link or is_nested) and has_path(old_directory.as_posix())
