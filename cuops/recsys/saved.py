"""The file of a saved model: an ``.npz`` with no pickle. docs/formats.md describes it."""

import contextlib
import io
import json
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any, TypeAlias, TypeGuard, cast

import numpy as np
import scipy.sparse

from cuops import atomic_files
from cuops.backends import HostArray, SparseMatrix
from cuops.recsys import saved_ids
from cuops.recsys.fitted import Fitted
from cuops.recsys.interactions import Interactions
from cuops.recsys.weighting import SCHEMES, Weighting
from cuops.runtime.arguments import host_array

FORMAT = "cuops-model"
VERSION = 3
_ARRAYS = (
    *("header", "user_factors", "item_factors", "user_ids", "item_ids"),
    *("seen_starts", "seen_items", "seen_values", "seen_counts", "column_statistics"),
)
# cuops does not compress, but a user may have. Factors hardly shrink, and deflate can reach 1,000 times.
_MOST_INFLATION, _ALWAYS_INFLATED_BYTES = 50, 64 << 20

File: TypeAlias = str | os.PathLike[str] | IO[bytes]


def write(file: File, model: str, fitted: Fitted) -> None:
    seen = fitted.seen
    header = {"format": FORMAT, "version": VERSION, "model": model, "settings": fitted.settings}
    arrays: dict[str, Any] = {
        "user_factors": host_array(fitted.user_factors),
        "item_factors": host_array(fitted.item_factors),
        "seen_starts": seen.host.indptr.astype(np.int64),
        "seen_items": seen.host.indices.astype(np.int32),
        **({"seen_values": seen.host.data} if fitted.has_values else {}),
        **({} if seen.counts is None else {"seen_counts": seen.counts}),
    }
    if seen.weighting:
        fields = dict(vars(seen.weighting))
        arrays["column_statistics"], header["weighting"] = fields.pop("column_statistics"), fields
    for name, ids in (("user_ids", seen.user_ids), ("item_ids", seen.item_ids)):
        if ids is not None and ids.dtype == object:
            header[name] = saved_ids.to_json(ids, name)
        elif ids is not None:
            arrays[name] = ids
    with atomic_files.replacing(file) if _is_path(file) else _binary(file, "write") as stream:
        np.savez(stream, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)


def _is_path(file: File) -> TypeGuard[str | os.PathLike[str]]:
    return isinstance(file, str | os.PathLike)


def _binary(file: object, method: str) -> contextlib.AbstractContextManager[IO[bytes]]:
    if isinstance(file, io.TextIOBase) or not hasattr(file, method):
        raise TypeError(f"a model needs a path, or a file that is open in binary mode, not {type(file).__name__}")
    return contextlib.nullcontext(cast(IO[bytes], file))


@contextlib.contextmanager
def faults_of(file: File) -> Iterator[None]:
    """Whatever is wrong inside the file becomes a ValueError that names it."""
    name = os.fspath(file) if _is_path(file) else getattr(file, "name", f"in a {type(file).__name__}")
    try:
        yield
    except KeyError as error:
        raise ValueError(f"the model file {name} cannot be used: it lacks {error}") from None
    except (
        ValueError,
        TypeError,
        EOFError,
        OSError,
        RuntimeError,
        MemoryError,
        ArithmeticError,
        AttributeError,
        TokenError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise ValueError(f"the model file {name} cannot be used: {error}") from None


def read(file: File) -> tuple[str, Fitted]:
    """Return the name of the model's class, and what was fitted."""
    with Path(file).open("rb") if _is_path(file) else _binary(file, "read") as stream, faults_of(file):
        # A zip file is read from its end.
        seekable = stream if getattr(stream, "seekable", bool)() else io.BytesIO(stream.read())
        if not zipfile.is_zipfile(seekable):
            raise ValueError("it is not an .npz file, or is cut short")
        size = seekable.seek(0, os.SEEK_END)
        with np.lib.npyio.NpzFile(seekable, allow_pickle=False) as archive:
            assert archive.zip
            inflated = sum(member.file_size for member in archive.zip.infolist())
            if inflated > _MOST_INFLATION * size + _ALWAYS_INFLATED_BYTES:
                raise ValueError(f"its {size} bytes would inflate to {inflated}, which is more than a model's can")
            # NumPy reads no further than an array's own header says, which could skip the checksum.
            if damaged := archive.zip.testzip():
                raise ValueError(f"its {damaged} is damaged")
            return _parse({name: np.asarray(archive[name]) for name in _ARRAYS if name in archive.files})


def _parse(arrays: Mapping[str, HostArray]) -> tuple[str, Fitted]:
    header = json.loads(arrays["header"].tobytes()) if "header" in arrays else None
    if not isinstance(header, dict) or header.get("format") != FORMAT:
        raise ValueError("it is not a cuops model")
    if header["version"] not in range(1, VERSION + 1):
        advice = "; a newer cuops wrote it" if header["version"] > VERSION else ""
        raise ValueError(f"it has version {header['version']}, and this cuops reads versions 1 to {VERSION}{advice}")
    users, items = arrays["user_factors"], arrays["item_factors"]
    starts, seen = arrays["seen_starts"], arrays["seen_items"]
    if not (users.ndim == 2 and (users.shape[1:], users.dtype) == (items.shape[1:], items.dtype)):
        raise ValueError("its two tables of factors do not match")
    values = arrays.get("seen_values", np.ones(seen.size, np.float32))
    if not _are_finite_floats(values, seen.size):
        raise ValueError("its interactions' values are not a finite float for each entry")
    matrix = scipy.sparse.csr_matrix((values, seen, starts), (len(users), len(items)))
    matrix.check_format()
    if matrix.nnz != seen.size or not matrix.has_canonical_format:
        raise ValueError("its seen items are out of order")
    ids = [saved_ids.from_json(header[key]) if key in header else arrays.get(key) for key in ("user_ids", "item_ids")]
    shapes = [None if side is None else side.shape for side in ids]
    if shapes not in ([None, None], [(len(users),), (len(items),)]):
        raise ValueError("its ids do not match its factors")
    weighting, counts = _weighting(header, arrays, matrix) if "weighting" in header else (None, None)
    interactions = Interactions.wrapping(matrix, None, ids[0], ids[1], None, weighting, counts)
    return header["model"], Fitted(users, items, interactions, header["settings"], "seen_values" in arrays)


def _weighting(
    header: Mapping[str, Any], arrays: Mapping[str, HostArray], matrix: SparseMatrix
) -> tuple[Weighting, HostArray | None]:
    """Return the saved weighting and the entries' counts."""
    found = Weighting(**header["weighting"], column_statistics=arrays["column_statistics"])
    counts, numbers = arrays.get("seen_counts"), (found.scale, found.users, found.mean_total)
    if not (
        found.scheme in SCHEMES
        and all(number > 0 for number in numbers)
        and _are_finite_floats(found.column_statistics, matrix.shape[1])
        and (counts is None or _are_finite_floats(counts, matrix.nnz))
    ):
        raise ValueError("its weighting is not valid")
    return found, counts


def _are_finite_floats(values: HostArray, count: int) -> bool:
    return values.shape == (count,) and values.dtype in (np.float32, np.float64) and bool(np.isfinite(values).all())
