import sys

from diel_ipy.cli import main

sys.exit(main())
