"""``cuops profile``: where a script's time goes."""

import contextlib
import dataclasses
from collections.abc import Sequence
from pathlib import Path

from cuops.autotune.files import check_writable
from cuops.commands import output, script
from cuops.profiling import Profile


def run_script(command: Sequence[str], *, json_path: Path | None) -> int:
    """Return the script's status. A script that fails or is interrupted has a profile too."""
    check_writable(json_path)
    # The script's own path, and the file's, may be relative to a folder that it leaves.
    with contextlib.chdir(Path.cwd()), Profile() as profile:
        try:
            status = script.run(command)
        except KeyboardInterrupt:
            status = None
    print(profile)
    if json_path:
        rows = list(map(dataclasses.asdict, profile.rows))
        output.write_json(json_path, {"seconds": profile.seconds, "totals": profile.totals, "rows": rows})
    if status is None:
        raise KeyboardInterrupt
    return status
