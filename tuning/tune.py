"""Make ``tuning/cache/<device>.json``, the file that ships in the wheel, for this machine's device.

It takes the options of ``cuops tune``. Run it on an idle machine, until nothing is left to tune.
"""

import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))

from cuops import cli  # noqa: E402
from cuops.autotune.files import path_in  # noqa: E402
from cuops.backends import get_backend  # noqa: E402


def main(options: list[str]) -> int:
    try:
        device = get_backend(cli.parser().parse_args(["tune", *options]).device).device
    except RuntimeError as error:
        print(error, file=sys.stderr)
        return 1
    return cli.main(["tune", "--output", str(path_in(HERE / "cache", device)), *options])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
