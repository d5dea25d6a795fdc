"""Replacing a file so that a reader, or a crash, meets either the old one or the whole new one."""

import contextlib
import os
import stat
import sys
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

_DRAFT = ".cuops-{}.draft"


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a draft, which then takes the file's place and permissions. An OSError names `path`."""
    # Renaming over a link would replace the link, not its target.
    target = Path(os.path.realpath(path))
    try:
        if target.exists() and not target.is_file():
            with target.open("wb") as device:
                yield device
            return
        _remove_abandoned_drafts(target.parent)
        with _draft_for(target) as (draft, file):
            yield file
            file.flush()
            os.fsync(file.fileno())
            if sys.platform == "win32":
                file.close()
            os.replace(draft, target)
    except OSError as error:
        raise type(error)(error.errno, error.strerror or str(error), os.fspath(path)) from None


@contextlib.contextmanager
def _draft_for(target: Path) -> Iterator[tuple[Path, BinaryIO]]:
    """It is locked for as long as its writer lives."""
    old = target.stat() if target.exists() else None
    while True:
        draft = target.with_name(_DRAFT.format(uuid.uuid4().hex))
        try:
            with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600 if old else 0o666)) as file:
                _lock(file, waits=True)
                # Another writer may have taken it for abandoned, just before the lock.
                if not draft.exists():
                    continue
                if old:
                    _copy_permissions(old, draft)
                yield draft, file
                return
        finally:
            with contextlib.suppress(OSError):
                draft.unlink()


def _copy_permissions(old: os.stat_result, draft: Path) -> None:
    if sys.platform != "win32":
        # Only root may give a file away, and only a member to a group.
        for owner in ((-1, old.st_gid), (old.st_uid, -1)):
            with contextlib.suppress(OSError):
                os.chown(draft, *owner)
    with contextlib.suppress(OSError):
        draft.chmod(stat.S_IMODE(old.st_mode))


def _remove_abandoned_drafts(folder: Path) -> None:
    for draft in folder.glob(_DRAFT.format("*")):
        with contextlib.suppress(OSError), draft.open("r+b") as file:
            if _lock(file, waits=False):
                draft.unlink()


def _lock(file: BinaryIO, *, waits: bool) -> bool:
    """The lock is on the draft itself, as filelock would leave a file of its own in the user's folder."""
    if sys.platform == "win32":
        return False
    import fcntl

    try:
        fcntl.flock(file, fcntl.LOCK_EX | (0 if waits else fcntl.LOCK_NB))
    except OSError:
        return False
    return True
