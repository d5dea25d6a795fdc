"""Choosing configs: from tuning files on an ordinary call, and by search on request."""

from cuops.autotune.cache import Choice, choose, forget_files, pass_over_if_refused
from cuops.autotune.files import TuningWarning
from cuops.autotune.on_request import ensure_tuned

__all__ = ["Choice", "TuningWarning", "choose", "ensure_tuned", "forget_files", "pass_over_if_refused"]
