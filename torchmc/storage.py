"""Writing files so that a failure leaves the old ones whole, and the versioned format of saved tensors."""

import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from torchmc.errors import InputError

FORMAT = 1


@contextmanager
def replacing(path: str | Path) -> Iterator[Path]:
    """A temporary path, which takes the place of `path` once the block has written it."""
    path = Path(path)
    temporary = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        yield temporary
        with open(temporary, "rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror or error}. Choose a folder that exists and has room."
        ) from None
    finally:
        if temporary.exists():
            temporary.unlink()


def save(path: Path, kind: str, contents: dict[str, Any]) -> None:
    with replacing(path) as temporary, open(temporary, "wb") as file:
        try:
            torch.save({"format": FORMAT, "kind": kind, **contents}, file)
        except RuntimeError as error:  # how torch reports a full disk
            raise OSError(str(error.__context__ or error)) from None


def load(path: Path, kind: str) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(f"There is no {kind} at {path}.")
    try:
        with zipfile.ZipFile(path) as archive:
            intact = archive.testzip() is None  # torch itself ignores the checksums
        contents = torch.load(path, map_location="cpu", weights_only=True) if intact else None
    except Exception:  # damage can surface as almost any error
        contents = None
    if isinstance(contents, dict):
        check_format(contents.get("format"), path)
    if not isinstance(contents, dict) or contents.get("kind") != kind:
        raise InputError(f"{path} is damaged, or is not a torchmc {kind}. Restore it from a copy, or run again.")
    return contents


def check_format(version: Any, path: Path) -> None:
    if not isinstance(version, int):
        raise InputError(f"{path} was not written by torchmc: it has no format version.")
    if version > FORMAT:
        raise InputError(f"{path} has format {version}, and this torchmc reads up to {FORMAT}. Upgrade torchmc.")
