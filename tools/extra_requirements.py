"""Prints what an extra of the installed package needs, so that adding it takes no rebuild."""

import sys
from importlib.metadata import requires

for requirement in requires("kaldiio_fast") or []:
    name, _, marker = requirement.partition(";")
    if marker.strip() == f'extra == "{sys.argv[1]}"':
        print(name.replace(" ", ""))
