import sys

from formulareg.cli import main

sys.exit(main())
