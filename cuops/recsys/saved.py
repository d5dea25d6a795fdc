"""The file of a saved model: an ``.npz`` with no pickle. docs/formats.md describes it."""

import contextlib
import json
import os
import uuid
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from tokenize import TokenError
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from cuops.recsys.ids import HostArray
from cuops.recsys.interactions import Interactions

FORMAT = "cuops-model"
VERSION = 1


class Contents(NamedTuple):
    model: str
    settings: dict[str, Any]
    user_factors: HostArray
    item_factors: HostArray
    seen: Interactions


def write(path: str | os.PathLike[str], contents: Contents) -> None:
    seen = contents.seen
    header = {"format": FORMAT, "version": VERSION, "model": contents.model, "settings": contents.settings}
    arrays: dict[str, Any] = {
        "user_factors": contents.user_factors,
        "item_factors": contents.item_factors,
        "seen_starts": seen.host.indptr.astype(np.int64),
        "seen_items": seen.host.indices.astype(np.int32),
    }
    for name, ids in (("user_ids", seen.user_ids), ("item_ids", seen.item_ids)):
        if ids is not None and ids.dtype == object:
            header[name] = [_plain(own, name) for own in ids]
        elif ids is not None:
            arrays[name] = ids
    # Renaming over a link would replace the link, not its target.
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        with draft.open("xb") as file:
            np.savez(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except OSError as error:
        raise type(error)(error.errno, error.strerror or str(error), os.fspath(path)) from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def _plain(value: Any, name: str) -> Any:
    value = value.item() if isinstance(value, np.number) else value
    if not isinstance(value, str | int | float):
        raise TypeError(
            f"{name} of {type(value).__name__} cannot be saved without pickle; fit with strings or numbers for ids"
        )
    return value


@contextlib.contextmanager
def faults_of(path: str | os.PathLike[str]) -> Iterator[None]:
    """Whatever is wrong inside the file becomes a ValueError that names it."""
    try:
        yield
    except KeyError as error:
        raise ValueError(f"the model file {os.fspath(path)} cannot be used: it lacks {error}") from None
    except (
        ValueError,
        TypeError,
        EOFError,
        OSError,
        RuntimeError,
        MemoryError,
        TokenError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise ValueError(f"the model file {os.fspath(path)} cannot be used: {error}") from None


def read(path: str | os.PathLike[str]) -> Contents:
    with Path(path).open("rb") as file, faults_of(path):
        if not zipfile.is_zipfile(file):
            raise ValueError("it is not an .npz file, or is cut short")
        with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            # NumPy reads no further than an array's own header says, which could skip the checksum.
            if damaged := archive.zip and archive.zip.testzip():
                raise ValueError(f"its {damaged} is damaged")
            return _parse({name: np.asarray(archive[name]) for name in archive})


def _parse(arrays: Mapping[str, HostArray]) -> Contents:
    header = json.loads(arrays["header"].tobytes()) if "header" in arrays else None
    if not isinstance(header, dict) or header.get("format") != FORMAT:
        raise ValueError("it is not a cuops model")
    if header["version"] != VERSION:
        advice = "; a newer cuops wrote it" if header["version"] > VERSION else ""
        raise ValueError(f"it has version {header['version']}, and this cuops reads version {VERSION}{advice}")
    users, items, starts, seen = (
        arrays[name] for name in ("user_factors", "item_factors", "seen_starts", "seen_items")
    )
    if not (users.ndim == 2 and (users.shape[1:], users.dtype) == (items.shape[1:], items.dtype)):
        raise ValueError("its two tables of factors do not match")
    matrix = scipy.sparse.csr_matrix((np.ones(seen.size, np.float32), seen, starts), (len(users), len(items)))
    matrix.check_format()
    if matrix.nnz != seen.size or not matrix.has_canonical_format:
        raise ValueError("its seen items are out of order")
    ids = [
        np.fromiter(header[name], object) if name in header else arrays.get(name) for name in ("user_ids", "item_ids")
    ]
    if {own is None for own in ids} != {True} and [getattr(own, "shape", None) for own in ids] != [
        (len(users),),
        (len(items),),
    ]:
        raise ValueError("its ids do not match its factors")
    return Contents(header["model"], header["settings"], users, items, Interactions.wrapping(matrix, None, *ids))
