"""Prints what Lastgood needs in the image, from the pyproject.toml on standard input, as a requirements file."""

import sys
import tomllib

project = tomllib.load(sys.stdin.buffer)["project"]
print(*project["dependencies"], *project["optional-dependencies"]["team"], sep="\n")
