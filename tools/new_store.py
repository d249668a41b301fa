"""Writes the SQL that makes a new SQLite store, from what the migrations build. Run it after adding a migration.

python -m tools.new_store
"""

import sqlalchemy as sa

from lastgood.store.database import NEW_SQLITE, run_migrations

HEADING = "-- Written by `python -m tools.new_store` from the migrations, one statement on each line. Do not edit."


def main() -> None:
    with sa.create_engine("sqlite://").begin() as connection:
        run_migrations(connection)
        query = "SELECT sql FROM sqlite_master WHERE name NOT LIKE 'sqlite%' ORDER BY rowid"
        statements = [" ".join(sql.split()) for sql in connection.scalars(sa.text(query))]
        revision = connection.scalar(sa.text("SELECT version_num FROM lastgood_revision"))
    statements.append(f"INSERT INTO lastgood_revision VALUES ('{revision}')")
    NEW_SQLITE.write_text(f"{HEADING}\n" + "".join(f"{statement};\n" for statement in statements))


if __name__ == "__main__":
    main()
