import os

from leafscope.imaging.discovery import find_photos


def test_find_photos_skips_ignored_files_and_link_cycles(tmp_path):
    photos = ["B.JPG", "a b.heic", "leaf.jpg?w=300&h=200", "é.png", "sub/c.tif"]
    ignored = ["Thumbs.db", ".DS_Store", "._x.jpg", "notes.txt", "__MACOSX/a.jpg", "a.jpg.xmp"]
    for name in photos + ignored:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "sub" / "loop").symlink_to(tmp_path)
    assert list(find_photos(tmp_path)) == [tmp_path / name for name in photos]


def test_unreadable_directory_is_yielded_last(tmp_path, monkeypatch):
    for name in ("locked", "open"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "a.jpg").touch()
    scandir = os.scandir

    def scandir_unless_locked(path):
        if str(path).endswith("locked"):
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", scandir_unless_locked)
    assert list(find_photos(tmp_path)) == [tmp_path / "open/a.jpg", tmp_path / "locked"]
