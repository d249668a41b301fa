"""Shows broken pipeline files as an import error in Airflow.

It holds no DAG, because an import error switches off every DAG of its file.
"""

from lastgood.broken_files import tell_of_broken_files
from lastgood.errors import UsageError
from lastgood.home import Home
from lastgood.pipeline.load import load_all

if broken := load_all(Home.find())[1]:
    tell_of_broken_files(Home.find(), broken)
    raise UsageError("\n".join(broken.values()))
