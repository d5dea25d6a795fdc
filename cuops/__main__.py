import sys

from cuops.cli import main

sys.exit(main())
