import json
import random
from pathlib import PurePosixPath, PureWindowsPath

import pytest

from app.base.file_cache import FileCache
from app.base.manifest import Manifest
from app.errors import Invalid, Malformed, Unreachable
from app.measuring.downloads import downloaded
from app.schemas.agents import Task
from tests.support.parts import part


def manifest_of(*paths, main="m"):
    return {"format": "any", "main": main, "parts": [part(path, path.encode() * 50) for path in ("m", *paths)]}


@pytest.mark.parametrize(
    ("paths", "words"),
    [
        *(([path], "not inside") for path in ("../x", "/x", "a/../../x")),
        *(([path], "not every system") for path in ("a\\b", "C:x", "a//b", "./x", "a\n", "nul.bin", "*/x", "x.", "")),
        (["x" * 256], "too long"),
        *((paths, "same file") for paths in (["M"], ["m"], ["m/x"], ["a/x", "A/y"], ["\u00e9", "e\u0301"])),
    ],
)
def test_odd_and_colliding_names_are_refused(paths, words):
    with pytest.raises(Invalid, match=words):
        Manifest.parse(manifest_of(*paths))


def test_no_accepted_name_leads_outside_on_any_system():
    rng, accepted = random.Random(0), 0
    for _ in range(3000):
        path = "".join(rng.choices(["..", ".", "/", "\\", "a", "b", "C:", " ", "\0"], k=rng.randint(1, 6)))
        try:
            Manifest.parse(manifest_of(path))
        except Invalid:
            continue
        accepted += 1
        for parsed in (PurePosixPath(path), PureWindowsPath(path)):
            assert not parsed.anchor and ".." not in parsed.parts
    assert accepted > 50


def test_the_order_of_parts_is_no_part_of_a_model():
    assert Manifest.parse(manifest_of("a", "b")).encode() == Manifest.parse(manifest_of("b", "a")).encode()


class Server:
    def __init__(self, manifest):
        magic = Manifest.parse(manifest_of()).encode().partition(b"{")[0]
        content = magic + json.dumps(manifest).encode()
        self.files = {x["digest"]: x["path"].encode() * 50 for x in manifest["parts"]}
        digest = part("", content)["digest"]
        self.files[digest] = content
        fixed = {"inputs": [], "outputs": [], "own_inputs": False, "reduced_precision": False, "seconds": 1}
        self.task = Task(digest=digest, format="any", main="m", **fixed)
        self.asked, self.cut_after = [], None

    def download(self, digest, start):
        content = self.files[digest]
        self.asked.append((content[:1], start))
        if content[:1] == b"a" and self.cut_after:
            yield content[start : self.cut_after]
            raise Unreachable("Cut.")
        yield content[start:]


def test_a_cut_download_resumes_and_shared_parts_are_fetched_once(tmp_path):
    cache, server = FileCache(tmp_path, 10_000), Server(manifest_of("a/x"))
    server.cut_after = 70
    with pytest.raises(Unreachable), downloaded(server.task, cache, server.download):
        pass
    server.cut_after = None
    with downloaded(server.task, cache, server.download) as files:
        path = files.paths[server.task.digest]
        assert (path.parent / "a/x").read_bytes() == b"a/x" * 50
    assert server.asked[1:] == [(b"m", 0), (b"a", 0), (b"a", 70)] and not path.exists()
    changed = Server(manifest_of("a/x", "b"))
    with downloaded(changed.task, cache, changed.download):
        assert changed.asked[1:] == [(b"b", 0)]


def test_an_agent_does_not_trust_the_servers_manifest(tmp_path):
    cache = FileCache(tmp_path / "cache", 10_000)
    escaping, endless, huge = (Server(manifest_of(path)) for path in ("../../../x", "a", "b"))
    with pytest.raises(Invalid, match="not inside"), downloaded(escaping.task, cache, escaping.download):
        pass
    endless.files[part("", b"a" * 50)["digest"]] += b"more"
    with pytest.raises(Malformed, match="more of a part"), downloaded(endless.task, cache, endless.download):
        pass
    task = huge.task.model_copy(update={"main": None, "bytes": 2**60})
    with pytest.raises(OSError, match="more on disk"), downloaded(task, cache, huge.download):
        pass
    assert huge.asked == [] and list(tmp_path.iterdir()) == [tmp_path / "cache"]


def test_a_large_file_is_hashed_again_only_after_a_write(tmp_path, monkeypatch):
    monkeypatch.setattr("app.base.file_cache.ALWAYS_HASHED_BYTES", 1)
    hashed, cache, digest = [], FileCache(tmp_path, 10_000), part("", b"large")["digest"]
    monkeypatch.setattr("app.base.file_cache.digest_of", hashed.append)
    path = cache.fetch(digest, "any", lambda _: [b"large"])
    assert cache.find(digest, "any") == path and not cache.is_damaged(digest, "any") and hashed == []
    path.write_bytes(b"LARGE")
    assert cache.is_damaged(digest, "any")
