"""Compile each Triton kernel for sm_90, with the arguments that the engine really passes. Needs no GPU.

This catches the type errors that Triton's interpreter lets through.
"""

import os

os.environ.pop("TRITON_INTERPRET", None)

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

import torchmc as mc
from torchmc import engines
from torchmc.engines import triton_control, triton_kernels

TYPES = {torch.float64: "*fp64", torch.int64: "*i64", torch.int32: "*i32", torch.uint8: "*u8"}


class Compiled(Exception):
    pass


def type_of(value):
    return (
        tuple(map(type_of, value))
        if isinstance(value, tuple)
        else TYPES[value.dtype]
        if torch.is_tensor(value)
        else "i32"
    )


class Compiler:
    def __init__(self, kernel):
        self.kernel = kernel

    def __getitem__(self, grid):
        return self.compile

    def compile(self, *arguments, **named):
        options = {name: named.pop(name) for name in ("num_warps", "enable_fp_fusion")}
        given = dict(zip(self.kernel.arg_names, arguments)) | named
        constants = {name: value for name, value in given.items() if name.isupper()}
        signature = {name: "constexpr" if name in constants else type_of(given[name]) for name in self.kernel.arg_names}
        built = triton.compile(ASTSource(self.kernel, signature, constants), GPUTarget("cuda", 90, 32), options)
        raise Compiled(len(built.asm["cubin"]))


if __name__ == "__main__":
    for module, name in (triton_kernels, "tally"), (triton_kernels, "rollout"), (triton_control, "learn"):
        setattr(module, name, Compiler(getattr(module, name)))
    engines.choose = lambda *_, **__: engines.Choice("triton", torch.device("cpu"))
    grid = mc.envs.grid()
    for work in (
        lambda: mc.predict(grid, "uniform", cut="terminal"),
        lambda: mc.predict(grid, "uniform", visits="first"),
        lambda: mc.predict_from(grid, "uniform", pairs=[(0, 0)], episodes=2, engine="triton"),
        lambda: mc.control(grid, "offpolicy_weighted"),
        lambda: mc.control(grid, "boltzmann", starts="one_pair", visits="first"),
        lambda: mc.control(grid, "offpolicy_retrace", behavior="uniform", target="boltzmann", ties="lowest"),
        lambda: mc.control(grid, "incremental", ties="lowest", cut="terminal"),
        lambda: mc.control(grid, "onpolicy", round_size=1),
        lambda: mc.control(grid, "offpolicy_weighted", round_size=10_000),
    ):
        try:
            work()
        except Compiled as size:
            print(size)
