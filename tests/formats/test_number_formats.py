import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

from tomrt import TomrtError
from tomrt.cells.columns import to_array, try_numbers
from tomrt.formats.dialect import Dialect
from tomrt.formats.number_formats import NumberNormaliser


@pytest.mark.parametrize(
    ("cells", "neighbour", "decimal", "expected"),
    [
        (["1,5", "NA"], "x", None, [1.5, np.nan]),
        (["1,234.5", "2"], "x", None, [1234.5, 2]),
        (["1.234,5", "1 000"], "x", None, [1234.5, 1000]),
        (["0,125", "1,250"], "x", None, [0.125, 1.25]),
        (["1,234", "2"], "0.5", None, [1234, 2]),
        (["1,234", "2"], "0,5", None, [1.234, 2]),
        (["1.234", "2"], "0,5", None, [1234, 2]),
        (["1.234", "2"], "x", None, [1.234, 2]),
        (["1,23,456", "2"], "x", None, [123456, 2]),
        (["1,234", "2"], "x", ",", [1.234, 2]),
    ],
)
def test_decimal_commas_and_thousands(cells, neighbour, decimal, expected):
    table = NumberNormaliser([0, 1], Dialect(decimal))(pa.table({"a": cells, "b": [neighbour] * 2}))
    np.testing.assert_array_equal(try_numbers(to_array(table["a"])), expected)


def test_an_ambiguous_comma_names_the_flag():
    with pytest.raises(TomrtError, match=r"'a'.*'1,234'.*--decimal"):
        NumberNormaliser([0], Dialect())(pa.table({"a": ["1,234", "7"]}))


def test_later_parts_cannot_change_what_a_mark_meant():
    clean = NumberNormaliser([0], Dialect())
    clean(pa.table({"a": ["1.234"]}))
    with pytest.raises(TomrtError, match=r"'1\.234'.*--decimal"):
        clean(pa.table({"a": ["2,5"]}))
    clean = NumberNormaliser([0], Dialect())
    found = [clean(pa.table({"a": [cell]}))["a"] for cell in ("2,5", "1.234", "1,234", "2.5")]
    assert [try_numbers(to_array(part))[0] for part in found] == [2.5, 1234, 1.234, np.inf]


def test_a_users_own_words_for_missing():
    table = pa.table({"a": ["-999.0", " Unknown", "5"], "b": [1, -999, 2]})
    found = NumberNormaliser([], Dialect(na=("-999", "unknown")))(table)
    assert found.to_pydict() == {"a": [None, None, "5"], "b": [1, None, 2]}
