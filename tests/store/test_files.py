import errno
from pathlib import Path

import fsspec
import pytest

from app.errors import FileDamaged, Unavailable
from app.store.files import Files
from tests.support.damage import SPOILERS

SMALL, MAPPED = b"weights!" * 2000, b"weights!" * 600_000


@pytest.mark.parametrize("content", [SMALL, MAPPED], ids=["small", "mapped"])
@pytest.mark.parametrize("how", SPOILERS)
def test_damage_never_reaches_a_reader_and_storing_again_repairs_it(tmp_path, content, how):
    files = Files(None, tmp_path)
    digest = files.put(content)
    held = files.get(digest)
    SPOILERS[how](tmp_path / "files" / digest)
    assert bytes(held) == content
    del held
    state = "missing" if how == "removed" else "damaged"
    assert files.state(digest) == state
    for _ in range(2):
        with pytest.raises(FileDamaged, match=state):
            files.get(digest)
    files.put(content)
    assert (bytes(files.get(digest)), files.state(digest)) == (content, "intact")
    assert [path.name for path in (tmp_path / "files").iterdir()] == [digest]


def test_a_damaged_cache_is_fetched_again_and_a_good_one_hides_no_damage(tmp_path, name):
    files, remote = Files(f"memory://{name}", tmp_path), fsspec.filesystem("memory")
    digest = files.put(SMALL)
    SPOILERS["zeroed"](tmp_path / "cache" / digest)
    assert bytes(files.get(digest)) == SMALL
    remote.pipe(f"/{name}/{digest}", b"other")
    assert files.state(digest) == "damaged"
    remote.rm(f"/{name}/{digest}")
    assert files.state(digest) == "missing"
    with pytest.raises(FileDamaged, match="missing"):
        Files(f"memory://{name}", tmp_path / "another").get(digest)


def test_a_bad_sector_is_damage_and_a_lack_of_rights_is_not(tmp_path, monkeypatch):
    def fail_with(number):
        def fail(*_):
            raise OSError(number, "The disk says no")

        monkeypatch.setattr(Path, "open", fail)

    files = Files(None, tmp_path)
    digest = files.put(SMALL)
    fail_with(errno.EIO)
    assert files.state(digest) == "damaged"
    with pytest.raises(FileDamaged):
        files.get(digest)
    fail_with(errno.EACCES)
    for read in (files.state, files.get):
        with pytest.raises(Unavailable, match="says no"):
            read(digest)
