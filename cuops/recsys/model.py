"""What the models share: training epoch by epoch, recommending by original ids, and saving."""

import contextlib
import copy
import dataclasses
import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike
from rich.console import Console
from rich.progress import Progress, TextColumn

from cuops import dtypes
from cuops.backends import Array, Backend, CallersArray, HostArray
from cuops.functions import arithmetic, copies, reductions
from cuops.kernels.factors import MAX_FACTORS
from cuops.recsys import alignment, folding, saved, saved_ids, serving, warming
from cuops.recsys.arguments import checked_seed
from cuops.recsys.cluster import DaskClient
from cuops.recsys.fitted import Fitted
from cuops.recsys.interactions import Interactions, Matrix, as_interactions
from cuops.recsys.serving import Filter, Lists
from cuops.recsys.steps import als_step
from cuops.runtime import options
from cuops.runtime.arguments import host_array

# Every model's loss starts at 1 or below, and falls.
_DIVERGED_LOSS = 1000.0
# The regularization and alpha with which a model other than ALS solves for a new user.
_FOLDING = 1.0, 10.0
_CACHE_LINE_BYTES = 64


class Epoch(NamedTuple):
    user_factors: Array
    item_factors: Array
    loss: Array  # 0-d, and still on the device
    # Raises a better error for a loss of NaN, if it knows one.
    diagnose: Callable[[], object] = lambda: None


@dataclass(kw_only=True, eq=False)
class Model(ABC):
    """A model whose score is the product of `user_factors` and `item_factors`. It lives where it was fitted."""

    factors: int = 64
    regularization: float
    iterations: int
    # An integer; or a NumPy Generator or None, from which one is drawn at once.
    seed: int | np.random.Generator | None = 0
    dtype: DTypeLike = "float32"

    def __post_init__(self) -> None:
        self._fitted: Fitted | None = None
        self._check_settings()

    @property
    def user_factors(self) -> CallersArray:
        return self.fitted.lent("user")

    @property
    def item_factors(self) -> CallersArray:
        return self.fitted.lent("item")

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

    def fit(self, train: Matrix, progress: bool = True, callback: Callable[[int, float], object] | None = None) -> Self:
        """Train from the start, on the device where `train` is, and return the model.

        After each epoch, counted from 1, ``callback(epoch, loss)`` may use the model as it then is. The bar
        shows only on a terminal. A run that diverges raises FloatingPointError, and leaves the model as it was.
        """
        return self._fit(train, progress, callback, self.epochs)

    def recommend(
        self,
        users: object,
        k: int,
        *,
        exclude_seen: bool = True,
        client: DaskClient = None,
        items: object = None,
        exclude_items: object = None,
        unknown: Literal["raise", "popular"] = "raise",
    ) -> tuple[CallersArray, CallersArray]:
        """Return ``(ids, scores)`` of each user's `k` best items, as `cuops.recsys.recommend` orders and pads them.

        They are among `items`, if given, and never among `exclude_items`. With ``unknown="popular"``, a user with
        no interactions gets the items that have the most users. With original ids, both results are NumPy arrays, and
        ids other than integers are padded with None. With `client`, a Dask client, its workers share the users.
        """
        fitted = self._serving(k)
        only, seen = Filter.of(fitted.items, items, exclude_items), fitted.seen
        exclude = seen if options.flag(exclude_seen, "exclude_seen") else None
        if options.choice(unknown, ("raise", "popular"), "unknown") == "raise":
            rows = fitted.users.numbers(users)
            best = serving.best_for(fitted, rows.ravel(), k, exclude, only, client)
        else:
            rows = fitted.users.find(users)
            flat = rows.ravel()
            is_known = (flat >= 0) & (seen.host.indptr[flat + 1] > seen.host.indptr[flat])
            known = serving.best_for(fitted, flat[is_known], k, exclude, only, client) if is_known.any() else None
            best = serving.or_most_popular(fitted, known, is_known, k, only)
        return serving.as_given(fitted, fitted.items, rows.shape, *best)

    def recommend_for(
        self,
        interactions: object,
        k: int,
        *,
        exclude_seen: bool = True,
        client: DaskClient = None,
        items: object = None,
        exclude_items: object = None,
        unknown: Literal["skip", "popular"] = "skip",
    ) -> tuple[CallersArray, CallersArray]:
        """As `recommend`, for users who are given by their items, and whose factors are those of `fold_in`.

        `interactions` gives a row of results for each of its users. One user may be a list of items, or a dict of their
        values. Unknown items are skipped. A user who has no other scores 0 everywhere, or gets the "popular" items.
        Counts are weighted as the training values were, unless they come as interactions that are weighted already.
        """
        fitted = self._serving(k)
        only, baskets = Filter.of(fitted.items, items, exclude_items), alignment.baskets_of(interactions, fitted)
        unknown, seen = options.choice(unknown, ("skip", "popular"), "unknown"), Lists(baskets.starts, baskets.items)
        excluded = seen if options.flag(exclude_seen, "exclude_seen") else Lists.empty(len(seen.starts) - 1)
        factors = folding.factors_of(baskets, fitted, *self._folding_settings())
        best = serving.ranked(factors, fitted.item_factors, k, excluded, only, fitted.seen.backend, client)
        if unknown == "popular" and not (is_known := np.diff(seen.starts) > 0).all():
            known = host_array(best[0])[is_known], host_array(best[1])[is_known]
            best = serving.or_most_popular(fitted, known, is_known, k, only)
        return serving.as_given(fitted, fitted.items, baskets.shape, *best)

    def similar_items(
        self, items: object, k: int, *, among: object = None, exclude_items: object = None
    ) -> tuple[CallersArray, CallersArray]:
        """Return ``(ids, scores)`` of the `k` other items with the highest cosine to each. Zero factors score 0.

        They are `among` those, if given, and never among `exclude_items`.
        """
        fitted = self._serving(k)
        return serving.most_similar(fitted, fitted.items, items, k, Filter.of(fitted.items, among, exclude_items))

    def similar_users(
        self, users: object, k: int, *, among: object = None, exclude_users: object = None
    ) -> tuple[CallersArray, CallersArray]:
        """As `similar_items`, for users."""
        fitted = self._serving(k)
        return serving.most_similar(fitted, fitted.users, users, k, Filter.of(fitted.users, among, exclude_users))

    def fold_in(
        self, interactions: Matrix, *, regularization: float = _FOLDING[0], alpha: float = _FOLDING[1]
    ) -> CallersArray:
        """Return factors for new users, one row for each of theirs, and leave the model as it is.

        They solve ALS's system exactly, with these two settings, against the model's item factors. Counts are weighted
        as for `recommend_for`.
        """
        aligned, table = self.aligned(interactions, has_new_users=True), self.fitted.item_factors
        return als_step(aligned, table, regularization=regularization, alpha=alpha, solver="cholesky")

    def to(self, device: str) -> Self:
        """Return the same model on "cpu", or on "cuda", the current GPU."""
        fitted, moved = self.fitted, copy.copy(self)
        seen = fitted.seen.to(device)
        users, items = (seen.uploaded(host_array(table)) for table in (fitted.user_factors, fitted.item_factors))
        moved._fitted = dataclasses.replace(fitted, user_factors=users, item_factors=items, seen=seen)
        return moved

    def save(self, path: saved.File) -> None:
        """Write the model as it was fitted, as an ``.npz``: to exactly this path, atomically, or to a binary file."""
        saved.write(path, type(self).__name__, self.fitted)

    @classmethod
    def load(cls, path: saved.File, device: str = "cpu") -> Self:
        """Read a model that was saved on any device. A damaged or newer file raises ValueError naming it."""
        name, fitted = saved.read(path)
        with saved.faults_of(path):
            if name != cls.__name__:
                raise ValueError(f"it holds a {name} model, not a {cls.__name__}")
            model = cls(**fitted.settings)
            if (fitted.user_factors.shape[1], fitted.user_factors.dtype) != (model.factors, model.dtype):
                raise ValueError("its factors do not match its settings")
        model._fitted = fitted
        return model.to(device)

    def aligned(self, interactions: Matrix, *, has_new_users: bool = False) -> Interactions:
        """Other interactions in the model's own numbering, and on its device: by id, where both have ids."""
        return alignment.aligned(interactions, self.fitted, has_new_users=has_new_users)

    def best_for(
        self, rows: HostArray, k: int, exclude: Interactions | None, client: DaskClient = None
    ) -> tuple[Array, Array]:
        """`recommend` in row and column numbers. `exclude` has a row for every user."""
        return serving.best_for(self.fitted, rows, k, exclude, Filter(), client)

    @abstractmethod
    def epochs(self, train: Interactions) -> Iterator[Epoch]:
        """Train for ever, without waiting for the device."""

    @abstractmethod
    def _likely_cause(self) -> str:
        """Say what probably made a run diverge."""

    def _folding_settings(self) -> tuple[float, float]:
        return _FOLDING

    def _serving(self, k: int) -> Fitted:
        warming.note_request(self, options.at_least(k, 0, "k"))
        return self.fitted

    def _check_settings(self) -> None:
        """Check the settings, and turn them into plain numbers and names, which can be saved."""
        with options.errors_of(type(self).__name__):
            if not 1 <= options.whole_number(self.factors, "factors") <= MAX_FACTORS:
                raise ValueError(f"factors must be from 1 to {MAX_FACTORS}, not {self.factors}")
            self.factors, self.iterations = int(self.factors), options.at_least(self.iterations, 1, "iterations")
            self.regularization = options.non_negative(self.regularization, "regularization")
            self.dtype = options.choice(dtypes.supported(self.dtype, "dtype").name, ("float32", "float64"), "dtype")
            if self.seed is None or isinstance(self.seed, np.random.Generator):
                self.seed = int(np.random.default_rng(self.seed).integers(2**63))
            self.seed = checked_seed(self.seed)
            self._check_extra_settings()

    @abstractmethod
    def _check_extra_settings(self) -> None: ...

    def _initial_factors(
        self, train: Interactions, draw: Callable[[np.random.Generator, tuple[int, int]], HostArray]
    ) -> tuple[Array, Array]:
        """They are drawn on the host, so that they are the same on every device."""
        rng, backend = np.random.default_rng(self.seed), train.backend
        users, items = (self._empty_table(backend, count) for count in train.shape)
        for table in (users, items):
            copies.copyto(table, backend.to_device(draw(rng, table.shape).astype(self.dtype)))
        return users, items

    def _empty_table(self, backend: Backend, rows: int) -> Array:
        """It starts on a line of the cache. NumPy's own would have a row of 64 floats span five, and not four."""
        dtype = np.dtype(self.dtype)
        size, slack = rows * self.factors, _CACHE_LINE_BYTES // dtype.itemsize
        memory = backend.allocator((size + slack,), dtype, (0,))()
        first = -backend.address(memory) % _CACHE_LINE_BYTES // dtype.itemsize
        return memory[first : first + size].reshape(rows, self.factors)

    def _fit(
        self,
        train: Matrix,
        progress: bool,
        callback: Callable[[int, float], object] | None,
        epochs: Callable[[Interactions], Iterator[Epoch]],
    ) -> Self:
        self._check_settings()
        train, name, before = as_interactions(train), type(self).__name__, self._fitted
        if not (train.host.data > 0).any():
            raise ValueError(f"{name}.fit: the interactions hold no positive value to learn from")
        _warn_of_unsavable_ids(train, name)
        settings = dataclasses.asdict(self)
        with train.backend.activate(), _progress_bar(name, self.iterations, progress) as advance:
            for number, epoch in zip(range(1, self.iterations + 1), epochs(train), strict=False):
                loss = float(train.backend.to_host(_nan_unless_finite(epoch)))
                if not loss < _DIVERGED_LOSS:
                    self._fitted = before
                    epoch.diagnose()
                    raise FloatingPointError(
                        f"{name} diverged at epoch {number}, with a loss of {loss:.3g}; {self._likely_cause()}"
                    )
                self._fitted = Fitted(epoch.user_factors, epoch.item_factors, train, settings)
                advance(loss)
                if callback:
                    callback(number, loss)
        return self


def _nan_unless_finite(epoch: Epoch) -> Array:
    """The loss, which an epoch's last step may not have reached."""
    total = arithmetic.add(reductions.sum(epoch.user_factors), reductions.sum(epoch.item_factors))
    return arithmetic.add(epoch.loss, total, alpha=0.0)


def _warn_of_unsavable_ids(train: Interactions, model: str) -> None:
    for name, ids in (("user_ids", train.user_ids), ("item_ids", train.item_ids)):
        try:
            if ids is not None and ids.dtype == object:
                saved_ids.to_json(ids[:1], name)
        except TypeError as error:
            warnings.warn(f"{model}.fit: {error}", stacklevel=4)


@contextlib.contextmanager
def _progress_bar(name: str, epochs: int, is_wanted: bool) -> Iterator[Callable[[float], None]]:
    console = Console(stderr=True)
    if not (is_wanted and (console.is_terminal or console.is_jupyter)):
        yield lambda loss: None
        return
    with Progress(*Progress.get_default_columns(), TextColumn("loss {task.fields[loss]:.4g}"), console=console) as bar:
        task = bar.add_task(name, total=epochs, loss=math.nan)
        yield lambda loss: bar.update(task, advance=1, loss=loss)
