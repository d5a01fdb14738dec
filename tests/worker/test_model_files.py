import hashlib
import os

import pytest

from app.errors import RunFailed
from app.worker.model_files import ModelFiles

CONTENTS = {hashlib.sha256(content).hexdigest(): content for content in (b"aaaa", b"bbbb", b"cccc")}


def test_files_outlive_the_worker_and_the_least_used_makes_room(tmp_path):
    first, second, third = CONTENTS
    files = ModelFiles(tmp_path / "files", kept_bytes=8)
    for age, digest in enumerate((first, second)):
        os.utime(files.keep(digest, memoryview(CONTENTS[digest])), (age, age))
    restarted = ModelFiles(tmp_path / "files", kept_bytes=8)
    assert restarted.find(first).read_bytes() == b"aaaa"
    restarted.keep(third, memoryview(CONTENTS[third]))
    assert {path.name for path in (tmp_path / "files").iterdir()} == {first, third}


def test_damaged_content_is_not_kept(tmp_path):
    digest = next(iter(CONTENTS))
    with pytest.raises(RunFailed, match="damaged"):
        ModelFiles(tmp_path).keep(digest, memoryview(b"aaab"))
    assert ModelFiles(tmp_path).find(digest) is None
