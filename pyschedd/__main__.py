import sys

from pyschedd.cli import main

sys.exit(main())
