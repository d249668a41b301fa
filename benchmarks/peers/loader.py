"""Loads a folder of CSV files with pandas: python loader.py FOLDER DATABASE_URL SQLAlchemy|sqlite3"""

import sqlite3
import sys
from pathlib import Path

import pandas as pd

folder, url, kind = sys.argv[1:]
if kind == "sqlite3":
    connection = sqlite3.connect(url.removeprefix("sqlite:///"))
else:
    import sqlalchemy

    connection = sqlalchemy.create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
frame = pd.concat(pd.read_csv(file, parse_dates=["time"], dtype={"station": str}) for file in Path(folder).iterdir())
frame.to_sql("rides", connection, index=False, chunksize=100_000)
