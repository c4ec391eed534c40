"""A damaged file is read, or refused with a message. `tests/offline/test_reading.py` holds logs to more than that."""

import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT

import torchmc as mc
from torchmc.envs.tracks import TRACKS

READERS = {
    "policy.csv": (mc.Policy.load, (ROOT / "tests/stored/1/sweep/0/policy.csv").read_bytes()),
    "policy.pt": (mc.Policy.load, (ROOT / "tests/stored/1/sweep/0/policy.pt").read_bytes()),
    "model.csv": (mc.MDP.load, (ROOT / "examples/clinic.csv").read_bytes()),
    "model.npz": (mc.MDP.load, (ROOT / "tests/stored/1/model.npz").read_bytes()),
    "track.txt": (mc.envs.racetrack, TRACKS["bend"].encode()),
    "log.jsonl": (mc.Episodes.read, b'{"episode": 1, "state": "s", "action": 0, "reward": 1.5}\n' * 3),
}
PIECES = [b"", b",", b";", b'"', b"\n", b"\r", b"\t", b"\0", b"\xff", b"-", b"1e999", b"nan", b"S", b"{", "é".encode()]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", READERS)
@settings(max_examples=40)
@given(edits=st.lists(st.tuples(st.integers(0, 10**4), st.integers(0, 12), st.sampled_from(PIECES)), max_size=3))
def test_only_an_input_error_escapes(tmp_path_factory, name, edits):
    read, contents = READERS[name]
    for at, dropped, piece in edits:
        at %= len(contents)
        contents = contents[:at] + piece + contents[at + dropped :]
    (path := tmp_path_factory.getbasetemp() / name).write_bytes(contents)
    with contextlib.nullcontext() if not edits else contextlib.suppress(mc.InputError):
        assert read(path).states
