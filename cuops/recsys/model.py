"""What the models share: training epoch by epoch, recommending by original ids, and saving."""

import contextlib
import copy
import dataclasses
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse
from rich.console import Console
from rich.progress import Progress, TextColumn

from cuops import dtypes
from cuops.backends import Array
from cuops.functions import arithmetic, comparison, elementary, embedding, reductions, selection
from cuops.kernels.factors import MAX_FACTORS
from cuops.recsys import saved
from cuops.recsys.arguments import checked_seed
from cuops.recsys.ids import HostArray, Numbering
from cuops.recsys.interactions import Interactions, as_interactions
from cuops.recsys.scoring import recommend
from cuops.recsys.steps import als_step
from cuops.runtime import options
from cuops.runtime.arguments import host_array

# Every model's loss starts at 1 or below, and falls.
_DIVERGED_LOSS = 1000.0


class Epoch(NamedTuple):
    user_factors: Array
    item_factors: Array
    loss: Array  # 0-d, and still on the device
    # Raises a better error for a loss of NaN, if it knows one.
    diagnose: Callable[[], object] = lambda: None


class Fitted(NamedTuple):
    user_factors: Array
    item_factors: Array
    seen: Interactions
    users: Numbering
    items: Numbering

    @classmethod
    def of(cls, user_factors: Array, item_factors: Array, seen: Interactions) -> "Fitted":
        users, items = seen.shape
        return cls(
            user_factors,
            item_factors,
            seen,
            Numbering("user", users, seen.user_ids),
            Numbering("item", items, seen.item_ids),
        )


@dataclass(kw_only=True, eq=False)
class Model(ABC):
    """A model whose score is the product of `user_factors` and `item_factors`. It lives where it was fitted."""

    factors: int = 64
    regularization: float
    iterations: int
    # An integer; or a NumPy Generator or None, from which one is drawn at once.
    seed: Any = 0
    dtype: Any = "float32"

    def __post_init__(self) -> None:
        self._fitted: Fitted | None = None
        self._check_settings()

    @property
    def user_factors(self) -> Array:
        return self.fitted.user_factors

    @property
    def item_factors(self) -> Array:
        return self.fitted.item_factors

    @property
    def user_ids(self) -> HostArray | None:
        """The id of each row of `user_factors`, if the model was fitted with ids."""
        return self.fitted.seen.user_ids

    @property
    def item_ids(self) -> HostArray | None:
        return self.fitted.seen.item_ids

    @property
    def fitted(self) -> Fitted:
        if self._fitted is None:
            raise RuntimeError(f"this {type(self).__name__} model has not been fitted yet")
        return self._fitted

    def fit(self, train: Any, progress: bool = True, callback: Callable[[int, float], object] | None = None) -> Self:
        """Train from the start, on the device where `train` is, and return the model.

        After each epoch, counted from 1, ``callback(epoch, loss)`` may use the model as it then is. The bar
        shows only on a terminal. A run that diverges raises FloatingPointError, and leaves the model as it was.
        """
        return self._fit(train, progress, callback, self.epochs)

    def recommend(self, users: Any, k: int, *, exclude_seen: bool = True, client: Any = None) -> tuple[Array, Array]:
        """Return ``(ids, scores)`` of each user's `k` best items, as `cuops.recsys.recommend` orders and pads them.

        With original ids, both are NumPy arrays, and ids other than integers are padded with None.
        With `client`, a Dask client, the users are shared among its workers.
        """
        rows = self.fitted.users.numbers(users)
        return self.as_given(
            rows.shape, *self.best_for(rows.ravel(), k, self.fitted.seen if exclude_seen else None, client)
        )

    def similar_items(self, items: Any, k: int) -> tuple[Array, Array]:
        """Return ``(ids, scores)`` of the `k` other items with the highest cosine to each. Zero factors score 0."""
        fitted = self.fitted
        rows = fitted.items.numbers(items)
        norms = elementary.sqrt(reductions.sum(elementary.square(fitted.item_factors), axis=1, keepdims=True))
        unit = arithmetic.divide(fitted.item_factors, selection.where(comparison.equal(norms, 0), 1, norms))
        itself = (np.ones(rows.size, np.float32), rows.ravel(), np.arange(rows.size + 1))
        exclude = Interactions.wrapping(scipy.sparse.csr_matrix(itself, (rows.size, len(unit))), fitted.seen.gpu)
        return self.as_given(rows.shape, *recommend(self.rows_of(unit, rows.ravel()), unit, k, exclude=exclude))

    def fold_in(self, interactions: Any, *, regularization: float = 1.0, alpha: float = 10.0) -> Array:
        """Return factors for new users, one row for each of theirs, and leave the model as it is.

        They solve ALS's system exactly, with these two settings, against the model's item factors.
        """
        aligned = self.aligned(interactions, has_new_users=True)
        return als_step(aligned, self.item_factors, regularization=regularization, alpha=alpha, solver="cholesky")

    def to(self, device: str) -> Self:
        """Return the same model on "cpu", or on "cuda", the current GPU."""
        fitted, moved = self.fitted, copy.copy(self)
        seen = fitted.seen.to(device)
        users, items = (seen.backend.to_device(host_array(table)) for table in fitted[:2])
        moved._fitted = Fitted.of(users, items, seen)
        return moved

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the settings, factors, seen items and ids to exactly this path, atomically, as an ``.npz``."""
        fitted = self.to("cpu").fitted
        saved.write(path, saved.Contents(type(self).__name__, dataclasses.asdict(self), *fitted[:3]))

    @classmethod
    def load(cls, path: str | os.PathLike[str], device: str = "cpu") -> Self:
        """Read a model that was saved on any device. A damaged or newer file raises ValueError naming it."""
        contents = saved.read(path)
        with saved.faults_of(path):
            if contents.model != cls.__name__:
                raise ValueError(f"it holds a {contents.model} model, not a {cls.__name__}")
            model = cls(**contents.settings)
            if (contents.user_factors.shape[1], contents.user_factors.dtype) != (model.factors, model.dtype):
                raise ValueError("its factors do not match its settings")
        model._fitted = Fitted.of(contents.user_factors, contents.item_factors, contents.seen)
        return model.to(device)

    def aligned(self, interactions: Any, *, has_new_users: bool = False) -> Interactions:
        """Other interactions in the model's own numbering, and on its device: by id, where both have ids."""
        given, fitted = as_interactions(interactions), self.fitted
        shape = (given.shape[0] if has_new_users else fitted.users.count, fitted.items.count)
        if given.item_ids is None or fitted.items.ids is None:
            if given.shape != shape:
                raise ValueError(f"the interactions have shape {given.shape}, but the model needs {shape}")
            host = given.host
        else:
            pairs = given.host.tocoo()
            rows = pairs.row if has_new_users else _renumbered(pairs.row, given.user_ids, fitted.users)
            host = scipy.sparse.csr_matrix(
                (pairs.data, (rows, _renumbered(pairs.col, given.item_ids, fitted.items))), shape
            )
        return Interactions.wrapping(host, fitted.seen.gpu, given.user_ids if has_new_users else None)

    def best_for(
        self, rows: HostArray, k: int, exclude: Interactions | None, client: Any = None
    ) -> tuple[Array, Array]:
        """`recommend` in row and column numbers. `exclude` has a row for every user."""
        own = None if exclude is None else Interactions.wrapping(exclude.host[rows], exclude.gpu)
        return recommend(self.rows_of(self.user_factors, rows), self.item_factors, k, exclude=own, client=client)

    def as_given(self, shape: tuple[int, ...], ids: Array, scores: Array) -> tuple[Array, Array]:
        """Results in the shape of the question, and in original ids if there are any."""
        fitted = self.fitted
        if fitted.items.ids is not None:
            ids, scores = fitted.items.originals(host_array(ids)), host_array(scores)
        return ids.reshape(*shape, ids.shape[1]), scores.reshape(*shape, ids.shape[1])

    @abstractmethod
    def epochs(self, train: Interactions) -> Iterator[Epoch]:
        """Train for ever, without waiting for the device."""

    @abstractmethod
    def _likely_cause(self) -> str:
        """Of a run that diverged."""

    def _check_settings(self) -> None:
        """Also turns them into plain numbers and names, which can be saved."""
        with options.errors_of(type(self).__name__):
            if not 1 <= options.whole_number(self.factors, "factors") <= MAX_FACTORS:
                raise ValueError(f"factors must be from 1 to {MAX_FACTORS}, not {self.factors}")
            self.factors, self.iterations = int(self.factors), options.at_least(self.iterations, 1, "iterations")
            self.regularization = options.non_negative(self.regularization, "regularization")
            self.dtype = options.choice(dtypes.supported(self.dtype, "dtype").name, ("float32", "float64"), "dtype")
            if self.seed is None or isinstance(self.seed, np.random.Generator):
                self.seed = np.random.default_rng(self.seed).integers(2**63)
            self.seed = checked_seed(self.seed)
            self._check_own_settings()

    @abstractmethod
    def _check_own_settings(self) -> None: ...

    def _initial_factors(
        self, train: Interactions, draw: Callable[[np.random.Generator, tuple[int, int]], HostArray]
    ) -> list[Array]:
        """Drawn on the host, so that they are the same on every device."""
        rng = np.random.default_rng(self.seed)
        return [train.backend.to_device(draw(rng, (count, self.factors)).astype(self.dtype)) for count in train.shape]

    def _fit(
        self,
        train: Any,
        progress: bool,
        callback: Callable[[int, float], object] | None,
        epochs: Callable[[Interactions], Iterator[Epoch]],
    ) -> Self:
        self._check_settings()
        train, name, before = as_interactions(train), type(self).__name__, self._fitted
        if not (train.host.data > 0).any():
            raise ValueError(f"{name}.fit: the interactions hold no positive value to learn from")
        with train.backend.activate(), _progress_bar(name, self.iterations, progress) as advance:
            for number, epoch in zip(range(1, self.iterations + 1), epochs(train), strict=False):
                loss = float(train.backend.to_host(_nan_unless_finite(epoch)))
                if not loss < _DIVERGED_LOSS:
                    self._fitted = before
                    epoch.diagnose()
                    raise FloatingPointError(
                        f"{name} diverged at epoch {number}, with a loss of {loss:.3g}; {self._likely_cause()}"
                    )
                self._fitted = Fitted.of(epoch.user_factors, epoch.item_factors, train)
                advance(loss)
                if callback:
                    callback(number, loss)
        return self

    def rows_of(self, table: Array, rows: HostArray) -> Array:
        return embedding.embedding_lookup(table, self.fitted.seen.backend.to_device(rows), check=False)


def _nan_unless_finite(epoch: Epoch) -> Array:
    """The loss, which an epoch's last step may not have reached."""
    total = arithmetic.add(reductions.sum(epoch.user_factors), reductions.sum(epoch.item_factors))
    return arithmetic.add(epoch.loss, total, alpha=0.0)


def _renumbered(numbers: HostArray, ids: HostArray | None, numbering: Numbering) -> HostArray:
    """Only the ids that occur need be known."""
    assert ids is not None
    used, places = np.unique(numbers, return_inverse=True)
    renumbered: HostArray = numbering.numbers(ids[used])[places]
    return renumbered


@contextlib.contextmanager
def _progress_bar(name: str, epochs: int, is_wanted: bool) -> Iterator[Callable[[float], None]]:
    console = Console(stderr=True)
    if not (is_wanted and (console.is_terminal or console.is_jupyter)):
        yield lambda loss: None
        return
    with Progress(*Progress.get_default_columns(), TextColumn("loss {task.fields[loss]:.4g}"), console=console) as bar:
        task = bar.add_task(name, total=epochs, loss=math.nan)
        yield lambda loss: bar.update(task, advance=1, loss=loss)
