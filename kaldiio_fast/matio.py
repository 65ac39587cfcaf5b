"""kaldiio's name for `compat.matio`."""

import sys

from .compat import matio
from .compat.matio import *  # noqa: F403

sys.modules[__name__] = matio
