"""kaldiio's name for `compat.highlevel`."""

import sys

from .compat import highlevel
from .compat.highlevel import *  # noqa: F403

sys.modules[__name__] = highlevel
