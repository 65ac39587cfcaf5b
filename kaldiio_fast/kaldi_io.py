"""The public name of `compat.kaldi_io`."""

import sys

from .compat import kaldi_io
from .compat.kaldi_io import *  # noqa: F403

# The kaldi_io package keeps its names in a submodule of the same name, which programs import too.
sys.modules[__name__] = sys.modules[f"{__name__}.kaldi_io"] = kaldi_io
