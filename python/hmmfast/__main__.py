"""python -m hmmfast"""

import sys

from hmmfast.cli.main import main

sys.exit(main())
