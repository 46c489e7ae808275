import sys

from marl.cli import main
from marl.process import own_process

own_process()
sys.exit(main())
