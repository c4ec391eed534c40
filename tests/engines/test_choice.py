"""Which engine and device do the work. The GPU here is a stand-in, which only says that it exists."""

import pytest
import torch

import torchmc as mc
from torchmc import engines


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
    monkeypatch.setattr(engines, "threads", lambda: 8)
    monkeypatch.setattr(engines, "find_spec", lambda name: True)


def chosen(engine="auto", device="auto", at_once=10**6, episodes=10**9):
    choice = engines.choose(engine, device, at_once=at_once, episodes=episodes)
    return choice.name, choice.device.type


def test_the_gpu_gets_only_work_that_is_wide_and_long(gpu, monkeypatch):
    assert chosen() == ("triton", "cuda")
    assert chosen(at_once=256) == chosen(episodes=10**6) == ("numba", "cpu")
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    assert chosen(episodes=10**6) == ("triton", "cuda")


def test_without_triton_cuda_falls_back_to_tensors(gpu, monkeypatch):
    monkeypatch.setattr(engines, "find_spec", lambda name: None)
    assert chosen(device="cuda") == ("torch", "cuda")
    assert chosen() == ("numba", "cpu")
    with pytest.raises(mc.InputError, match="pip install triton"):
        chosen(engine="triton")
