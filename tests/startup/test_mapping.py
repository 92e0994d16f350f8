"""Mapping a checkpoint in place of reading it."""

import types
from pathlib import Path

import pytest
import torch
from lightning_fabric.utilities import cloud_io

from attnjit._speedups import mapping

MOUNTS = r"""/dev/sda1 / ext4 rw 0 0
10.0.0.1@tcp:/fs /scratch lustre rw 0 0
tmpfs /scratch/fast tmpfs rw 0 0
/dev/sdb1 /my\040data xfs rw 0 0
server:/data /my\040data nfs4 rw 0 0
"""


@pytest.mark.parametrize(
    ("path", "local"),
    [
        ("/home/a.pt", True),
        ("/scratch/b/a.pt", False),
        ("/scratch2/a.pt", True),
        ("/scratch/fast/a.pt", True),
        ("/my data/a.pt", False),
    ],
)
def test_only_local_file_systems_count(path, local):
    assert mapping._is_local(Path(path), MOUNTS) == local


@pytest.mark.parametrize(
    ("local", "zipped", "mapped"), [(True, True, True), (False, True, False), (True, False, False)]
)
def test_lightning_gets_the_same_tensors_mapped_or_not(
    tmp_path, monkeypatch, local, zipped, mapped
):
    path, load = tmp_path / "model.ckpt", torch.load
    torch.save({"weight": torch.arange(9.0)}, path, _use_new_zipfile_serialization=zipped)
    monkeypatch.setattr(mapping, "_is_local", lambda *_: local)
    lightning = types.SimpleNamespace(pl_load=cloud_io._load)
    mapping.map_checkpoints(lightning, "pl_load")
    checkpoint = lightning.pl_load(path, map_location="cpu")
    assert checkpoint["weight"].tolist() == list(range(9))
    assert (str(path) in Path("/proc/self/maps").read_text()) == mapped
    assert torch.load is load


def test_a_damaged_checkpoint_raises_what_it_does_in_stock(tmp_path):
    path = tmp_path / "model.ckpt"
    torch.save({"weight": torch.arange(9.0)}, path)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises((RuntimeError, OSError)) as stock:
        torch.load(path)
    with pytest.raises(stock.type) as ours:
        mapping._load_mapped(torch.load, path)
    assert str(ours.value) == str(stock.value)
