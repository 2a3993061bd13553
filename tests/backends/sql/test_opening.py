import pytest

import turnkeep
from tests.support.postgres import free_port
from turnkeep import ValidationError


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("sqlite:///a.db?timeout=20", "timeout"),
        ("sqlite+aiosqlite:///a.db?check_same_thread=false&mode=ro", "check_same_thread"),
        ("sqlite:///:memory:?cache=shared", "cache"),
        ("sqlite:///a.db?busy-timeout=1", "busy-timeout"),
        ("sqlite:///a.db?immutable", "immutable"),
        ("file:a.db?mode=ro", "mode"),
        ("postgresql://me:hunter2@127.0.0.1:{port}/db?sslmode=disable&schema=public", "schema"),
        ("postgres://127.0.0.1:{port}/db?pgbouncer=true&connection_limit=1", "connection_limit"),
    ],
)
def test_a_parameter_that_would_be_ignored_is_refused_by_name(url, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValidationError, match=f"'{name}'") as raised:
        turnkeep.connect(url.format(port=free_port()))
    assert "hunter2" not in str(raised.value)
    assert list(tmp_path.iterdir()) == []


def test_a_file_whose_name_looks_like_parameters_still_opens(tmp_path):
    with turnkeep.connect(f"sqlite:///{tmp_path}/a.db%3Ftimeout=20", embedder=None) as keep:
        keep.state.put(("a",), "k", {"n": 1})
    with turnkeep.connect(f"sqlite:///{tmp_path}/a.db?timeout=20", embedder=None) as keep:
        assert keep.state.get(("a",), "k").value == {"n": 1}


@pytest.mark.backends("postgres")
@pytest.mark.parametrize("query", ["pgbouncer=true", "application_name=a&pgbouncer=true"])
def test_a_url_for_a_pooler_is_accepted(place, query):
    url = f"{place.url}{'&' if '?' in place.url else '?'}{query}"
    with turnkeep.connect(url, embedder=None, **place.options) as keep:
        assert keep.user("ann").history.sessions() == []
