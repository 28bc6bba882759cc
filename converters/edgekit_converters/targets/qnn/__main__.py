import sys

from edgekit_converters.targets.qnn.worker import main

sys.exit(main(*sys.argv[1:]))
