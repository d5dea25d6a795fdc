"""The files of a GPU report, which travel from call to call as one archive."""

import filecmp
import json
import shutil
import tarfile
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path


@dataclass
class Progress:
    """What the calls so far have done."""

    saved_at: float = 0
    # Of the sources and the GPU. Tests that passed with others count for nothing.
    fingerprint: str = ""
    # By stage: the seconds spent, and "passed", "FAILED" or "unfinished".
    seconds: dict[str, float] = field(default_factory=dict)
    verdicts: dict[str, str] = field(default_factory=dict)
    passed_jobs: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, path: Path) -> "Progress":
        try:
            return cls(**json.loads(path.read_bytes())) if path.exists() else cls()
        except (TypeError, ValueError) as error:
            raise ValueError(f"cannot use {path}: {error}") from None


class ReportFiles:
    """A folder that is laid out as a checkout is. It starts from the latest of the checkout and the `archives`."""

    def __init__(self, folder: Path, checkout: Path, archives: Sequence[Path], prefix: Path, name: str) -> None:
        """All files lie under `prefix`, in the folder and the checkout alike. Each of `archives` is kept up to date."""
        self._folder, self._checkout, self._archives = folder, checkout, archives
        root = folder / prefix
        self.logs, self.tuning, self.results = root / "gpu-report/logs", root / "tuning/cache", root / "docs/results"
        self._progress_path = self.results / f"{name}-report.json"
        for subfolder, pattern in ((self.logs, "*.log"), (self.tuning, "*.json"), (self.results, f"{name}*")):
            subfolder.mkdir(parents=True)
            for path in (checkout / subfolder.relative_to(folder)).glob(pattern):
                shutil.copy(path, subfolder)
        self.progress = Progress.read(checkout / self._progress_path.relative_to(folder))
        for archive in archives:
            self._take_if_later(archive)

    def save(self) -> None:
        self.progress.saved_at = time.time()
        self._progress_path.write_text(json.dumps(asdict(self.progress), indent=1) + "\n")
        for archive in self._archives:
            draft = archive.with_suffix(".draft")
            with tarfile.open(draft, "w:gz") as packed:
                for path in sorted(self._folder.rglob("*")):
                    if path.is_file() and not path.name.startswith(".") and not self._is_a_cpus(path):
                        # Through one descriptor, as a stage may replace the file meanwhile.
                        with path.open("rb") as file:
                            packed.addfile(packed.gettarinfo(arcname=str(self._name(path)), fileobj=file), file)
            draft.replace(archive)

    def _name(self, path: Path) -> Path:
        return path.relative_to(self._folder)

    def _is_a_cpus(self, path: Path) -> bool:
        """Whether it is a tuning file that came from the checkout and that no stage touches."""
        original = self._checkout / self._name(path)
        return path.name.startswith("cpu-") and original.is_file() and filecmp.cmp(path, original, shallow=False)

    def _take_if_later(self, archive: Path) -> None:
        archive.parent.mkdir(parents=True, exist_ok=True)
        if not archive.exists():
            return
        try:
            with tarfile.open(archive) as packed:
                sources = (((self._folder / member.name).resolve(), packed.extractfile(member)) for member in packed)
                files = {path: file.read() for path, file in sources if file and path.is_relative_to(self._folder)}
            progress = Progress(**json.loads(files.get(self._progress_path, b"{}")))
        except (OSError, EOFError, TypeError, ValueError, tarfile.TarError) as error:
            raise ValueError(f"cannot use {archive}: {error}") from None
        if progress.saved_at >= self.progress.saved_at:
            self.progress = progress
            for path, contents in files.items():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(contents)
