"""The unzipped format of torch before 1.6, which the authors' checkpoints have."""

import os
import pickle

import pytest
import torch

from instseg_ros.core.errors import ModelError
from instseg_ros.models.pickles import read_state_dict


def save(state, path):
    torch.save(state, path, _use_new_zipfile_serialization=False)
    return path


def test_every_kind_of_tensor_is_read(tmp_path):
    torch.manual_seed(0)
    state, shared = torch.nn.BatchNorm2d(3).state_dict(), torch.randn(4, 6)
    state |= {
        "part": shared[1:, ::2],
        "turned": shared.T,
        "empty": torch.ones(0),
        "own": torch.nn.Parameter(shared + 1),
    }
    state |= {str(kind): (9 * shared).to(kind) for kind in (torch.half, torch.bfloat16, torch.double, torch.bool)}
    torch.testing.assert_close(read_state_dict(save(state, tmp_path / "a.pth")), dict(state), rtol=0, atol=0)


def test_a_file_cut_anywhere_is_refused(tmp_path):
    path = save({"w": torch.ones(40), "b": torch.ones(2)}, tmp_path / "a.pth")
    content = path.read_bytes()
    for length in range(len(content)):
        path.write_bytes(content[:length])
        with pytest.raises(ModelError, match="truncated"):
            read_state_dict(path)


@pytest.mark.parametrize("write", [save, lambda state, path: path.write_bytes(pickle.dumps(state))])
def test_no_code_runs(write, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    write({"w": Trap()}, tmp_path / "a.pth")
    with pytest.raises(ModelError, match="could run code"):
        read_state_dict(tmp_path / "a.pth")
    assert not (tmp_path / "ran").exists()
