"""Loads a file of stations with pandas: python loader.py FILE.csv DATABASE_URL SQLAlchemy|sqlite3"""

import sqlite3
import sys

import pandas as pd

file, url, kind = sys.argv[1:]
if kind == "sqlite3":
    connection = sqlite3.connect(url.removeprefix("sqlite:///"))
else:
    import sqlalchemy

    connection = sqlalchemy.create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
frame = pd.read_csv(file, parse_dates=["time"], dtype={"station": str})
frame.to_sql("rides", connection, index=False, chunksize=100_000)
