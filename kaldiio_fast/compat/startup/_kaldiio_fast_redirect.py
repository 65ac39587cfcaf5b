"""Makes `import kaldiio` and `import kaldi_io` give kaldiio_fast.

`kaldiio-fast run` puts this folder on PYTHONPATH, so every Python of a recipe loads this file as it
starts. It therefore imports nothing new until it is needed, and keeps to what Python 2 can read.
"""

import os
import sys

OURS = {
    "kaldiio": "kaldiio_fast",
    "kaldiio.highlevel": "kaldiio_fast.highlevel",
    "kaldiio.matio": "kaldiio_fast.matio",
    "kaldiio.utils": "kaldiio_fast.utils",
    "kaldiio.wavio": "kaldiio_fast.wavio",
    "kaldi_io": "kaldiio_fast.kaldi_io",
    "kaldi_io.kaldi_io": "kaldiio_fast.kaldi_io",
}


class Redirect:
    """The finder and loader of those names. Each gives our module itself, and not a copy."""

    def find_spec(self, name, path=None, target=None):
        if name not in OURS:
            return None
        from importlib.util import find_spec, spec_from_loader

        package = find_spec("kaldiio_fast")
        if package is None or package.origin is None:  # the second is any folder of that name
            return _do_without(name)
        return spec_from_loader(name, self, origin=package.origin, is_package="." not in name)

    def create_module(self, spec):
        __import__(OURS[spec.name])
        module = sys.modules[OURS[spec.name]]
        spec.loader_state = module.__spec__
        return module

    def exec_module(self, module):
        module.__spec__ = module.__spec__.loader_state or module.__spec__  # its own was replaced

    if sys.version_info[0] == 2:  # noqa: UP036

        def find_module(self, name, path=None):
            return _do_without(name) if name in OURS else None


def _do_without(name):
    """Say on standard error that a module is not replaced.

    It is not a `warnings` warning, which the program's filters could hide or make fatal.
    """
    if "." not in name and sys.stderr:
        lack = sys.executable + " has no kaldiio_fast, so its " + name + " is not replaced"
        sys.stderr.write("kaldiio-fast: warning: " + lack + "\n")


def step_aside(name, file):
    """Start redirecting, and put in the calling module's place the one that its name hid."""
    folder = os.path.dirname(os.path.abspath(file))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != folder]
    del sys.modules[name]
    if not any(isinstance(finder, Redirect) for finder in sys.meta_path):
        sys.meta_path.insert(0, Redirect())
        for early in OURS:  # a .pth file may have imported the other library
            sys.modules.pop(early, None)
    __import__(name)  # where the user has no sitecustomize, `site` expects this ImportError
