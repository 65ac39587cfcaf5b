"""Measures kaldiio_fast beside the installed peers. Run `python -m benchmarks --help`."""
