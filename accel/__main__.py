"""`python -m accel`."""

import sys

from accel.cli.main import main

sys.exit(main())
