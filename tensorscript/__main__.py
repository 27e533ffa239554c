import sys

from tensorscript.command.main import main

sys.exit(main())
