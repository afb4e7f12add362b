from pathlib import Path

from pronk.actors.weight_store import WeightStore
from pronk.protocol.wire.messages import Weights


def test_a_version_that_cannot_be_removed_yet_goes_later(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError("Windows says so of a mapped file.")

    (folder := tmp_path / "weights").mkdir()
    store = WeightStore(folder)
    with monkeypatch.context() as mapped:
        mapped.setattr(Path, "unlink", refuse)
        for version in 9, 10:
            assert store.add_chunk(Weights(version, 0, 1), bytes([version]), keep=0)
    assert store.newest() == 10 and store.read(10).tolist() == [10]
    assert store.add_chunk(Weights(11, 0, 1), b"x", keep=0)
    assert [path.name for path in folder.iterdir()] == ["11"] and store.read(10) is None
