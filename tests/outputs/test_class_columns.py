"""Classes whose names differ only in letter case."""

import pyarrow as pa
import pytest
import sqlalchemy as sa

from lastgood.errors import UsageError
from lastgood.outputs.tables import _Table


def test_a_table_refuses_columns_that_a_database_cannot_tell_apart():
    fields = pa.schema({"version": pa.int64(), "probability_A": pa.float64(), "probability_a": pa.float64()})
    with sa.create_engine("sqlite://").begin() as connection:
        with pytest.raises(UsageError, match="cannot tell the columns probability_A and probability_a apart"):
            _Table(connection, None, "risk", "orders").make_room_for(fields)
        assert not sa.inspect(connection).has_table("risk")
