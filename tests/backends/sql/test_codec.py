import secrets

import pytest
from hypothesis import given
from hypothesis import strategies as st

from turnkeep import AuthError, DataError, ValidationError
from turnkeep_backends.sql import schema
from turnkeep_backends.sql.codec import ENCRYPTED, ColumnCodec
from turnkeep_backends.sql.opening import open_database
from turnkeep_backends.sql.rekey import rekey

KEY, NEW_KEY = secrets.token_urlsafe(32), secrets.token_urlsafe(32) + "="

texts = st.text(st.characters(), max_size=20) | st.text("\ud83d\ude00\0a", max_size=900)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | texts,
    lambda inner: st.lists(inner) | st.dictionaries(texts, inner),
    max_leaves=10,
)


@pytest.mark.parametrize("key", [None, KEY], ids=["plain", "encrypted"])
@given(value=values)
def test_values_come_back_exactly(key, value):
    codec = ColumnCodec(key)
    assert repr(codec.unpack_json(codec.pack_json(value))) == repr(value)


def test_any_change_to_an_encrypted_value_is_noticed():
    codec = ColumnCodec(KEY)
    stored = codec.pack(b"secret")
    for i in range(len(stored)):
        with pytest.raises((DataError, AuthError)):
            codec.unpack(stored[:i] + bytes([stored[i] ^ 1]) + stored[i + 1 :])


@pytest.mark.parametrize("key", ["", "short", "A" * 47, "é" * 43, [], 5])
def test_malformed_keys_are_refused(key):
    with pytest.raises(ValidationError):
        ColumnCodec(key)


def fill(keep):
    ann = keep.user("ann")
    turn = {"role": "user", "content": "I love xylophones.", "payload": {"p": "xylophone"}}
    ann.history.append("s", [turn], metadata={"m": "xylophone"})
    ann.state.put(["n"], "k", {"v": "xylophone"}, text="xylophone")
    ann.state.put(["n"], "own", {}, vectors=[[1, 2]])
    ann.thread("t", source="test").update(lambda draft: draft.put("k", "xylophone"))
    keep.wait()
    ann.history.summary("s")


def assert_readable(keep):
    ann = keep.user("ann")
    assert ann.history.search("xylophone")[0].item.payload == {"p": "xylophone"}
    assert ann.state.search("xylophone")[0].item.value == {"v": "xylophone"}
    assert ann.state.nearest([1, 2])[0].item.key == "own"
    assert ann.memory.recall("xylophones").text == "I love xylophones."


def assert_encrypted(keep):
    db = keep._backend.tables.db
    cells = [
        c
        for table in schema.table_names()
        for row in db.query(f"SELECT * FROM {table}")
        for c in row
    ]
    assert "xyloph" not in repr(cells)
    assert all(cell[0] & ENCRYPTED for cell in cells if isinstance(cell, bytes))


@pytest.mark.backends("sqlite", "postgres")
def test_an_encrypted_database_works_shows_nothing_and_needs_its_key(place):
    fill(place.connect(encryption_key=KEY))
    keep = place.connect(encryption_key=KEY)
    assert_readable(keep)
    assert_encrypted(keep)
    with pytest.raises(AuthError, match="is encrypted"):
        place.connect()
    with pytest.raises(AuthError, match="Wrong encryption key") as raised:
        place.connect(encryption_key=NEW_KEY)
    assert NEW_KEY not in str(raised.value)


@pytest.mark.backends("sqlite", "postgres")
def test_a_value_cannot_be_forged_by_leaving_it_unencrypted(place):
    ann = place.connect(encryption_key=KEY).user("ann")
    ann.state.put(["n"], "k", {"admin": False}, index=False)
    with ann.keep._backend.tables.db.write() as tx:
        tx.query("UPDATE items SET value = ?", ColumnCodec(None).pack_json({"admin": True}))
    with pytest.raises(DataError, match="not encrypted"):
        ann.state.get(["n"], "k")


@pytest.mark.backends("sqlite", "postgres")
def test_a_database_can_be_encrypted_and_moved_to_a_new_key(place):
    with place.connect() as keep:
        fill(keep)
    with pytest.raises(AuthError, match="not encrypted"):
        place.connect(encryption_key=KEY)

    db = open_database(place.url, schema=place.options.get("schema"), timeout=30)
    count = rekey(db, KEY)
    assert_readable(place.connect(encryption_key=[NEW_KEY, KEY]))
    assert rekey(db, [NEW_KEY, KEY]) == count
    assert rekey(db, NEW_KEY) == 0
    db.close()

    keep = place.connect(encryption_key=NEW_KEY)
    assert_readable(keep)
    assert_encrypted(keep)
