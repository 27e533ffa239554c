import sys

from tensorscript.tools.command.main import main

sys.exit(main())
