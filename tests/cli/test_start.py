from helpers import run_python

from kaldiio_fast import _core, options
from kaldiio_fast.cli import arguments
from kaldiio_fast.formats.detect import FORMATS


def test_help_loads_no_numpy():
    script = """
        import contextlib, sys
        from kaldiio_fast.cli import COMMANDS, main
        for words in [], ["run"], *([name] for name in COMMANDS):
            with contextlib.suppress(SystemExit):
                main([*words, "--help"])
        print("numpy" in sys.modules)
    """
    out = run_python(script).stdout.decode()
    assert out.count("usage:") == len(arguments.COMMANDS) + 2 and out.endswith("False\n")


def test_the_choices_are_the_librarys():
    assert (arguments.KINDS, arguments.AUDIO_TYPES) == (_core.PUBLIC_KINDS, options.AUDIO_TYPES)
    assert tuple(FORMATS) == arguments.FORMATS
    writable = tuple(name for name in FORMATS if FORMATS[name].writer_name)
    assert writable == arguments.WRITABLE_FORMATS
    unread = tuple(n for n in arguments.FORMAT_FLAGS if not options.FORMAT_OPTIONS[n].reading)
    assert unread == arguments.ONLY_FOR_WRITING
