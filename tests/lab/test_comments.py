import pytest

from app.errors import MusterError
from app.lab.comments import Thread
from tests.support.code_hosts import READING, WRITING, GitHub, GitLab


@pytest.fixture(params=[GitHub, GitLab])
def host(request, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with request.param().serving() as serving:
        yield serving


@pytest.fixture
def thread(host):
    if isinstance(host, GitHub):
        return Thread.on_github(host.url, f"{host.url}/graphql", "team/models", 7)
    return Thread.on_gitlab(f"{host.url}/api/v4", "5", "7")


def test_only_its_own_comment_on_that_subject_is_edited(host, thread):
    copied = "<!-- muster: muster.toml -->\nA copy"
    for _ in range(199):
        host.add(copied)
    host.add("Another job's", is_own=True)
    for subject, text in (("muster.toml", "first"), ("audio/muster.toml", "audio"), ("muster.toml", "second")):
        thread.keep(WRITING, subject, text)
    assert [body.splitlines()[-1] for body in host.own] == ["Another job's", "second", "audio"]
    assert [comment["body"] for comment in host.comments[:199]] == [copied] * 199


def test_a_long_report_is_cut_after_a_line(host, thread):
    thread.keep(WRITING, "lab", "- a remark\n" * 10_000)
    assert host.own[0].endswith("- a remark\n\nThe job's log has the rest.")


@pytest.mark.parametrize("token", [READING, "an-unknown-secret", "a-secret\nof-two-lines", "a-secret-é"])
def test_an_error_never_quotes_the_token(host, thread, token):
    with pytest.raises(MusterError) as raised:
        thread.keep(token, "lab", "text")
    assert "secret" not in raised.value.detail and token not in raised.value.detail
    assert not host.comments
