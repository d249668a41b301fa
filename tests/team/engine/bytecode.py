"""Gives an environment that uv made the bytecode that pip would have compiled, in a tenth of the time."""

import compileall
import os
import struct
import sys
import sysconfig
from pathlib import Path

OWN_PACKAGES = sysconfig.get_path("purelib")


def add_bytecode(venv):
    """Copies it from the tests' own environment where the source is the same, and compiles the rest."""
    for packages in venv.glob("lib/*/site-packages"):
        for folder, subfolders, files in os.walk(packages):
            subfolders[:] = set(subfolders) - {"tests", "__pycache__"}
            here, twin = Path(folder), Path(folder.replace(str(packages), OWN_PACKAGES))
            for name in files:
                if name.endswith(".py") and not _copied(twin, here, name):
                    compileall.compile_file(here / name, quiet=2)


def _copied(twin, here, name):
    compiled = f"__pycache__/{name[:-3]}.{sys.implementation.cache_tag}.pyc"
    try:
        code, source = (twin / compiled).read_bytes(), (twin / name).read_bytes()
    except OSError:
        return False
    if code[4:16] != _stamp(twin / name) or source != (here / name).read_bytes():
        return False
    (here / "__pycache__").mkdir(exist_ok=True)
    (here / compiled).write_bytes(code[:4] + _stamp(here / name) + code[16:])
    return True


def _stamp(source):
    """What ties bytecode to its source, in PEP 552."""
    status = source.stat()
    return struct.pack("<III", 0, int(status.st_mtime), status.st_size)
