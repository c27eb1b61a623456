import sys

from benchmarks.device_check.command import main

sys.exit(main())
