import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tomrt.cells.arrays import FEW_CELLS
from tomrt.cells.columns import try_numbers, without
from tomrt.cells.labels import UNSEEN, LabelCodes
from tomrt.cells.marks import marks_shown
from tomrt.cells.notation import Notation, UnreadableError, as_sure_text
from tomrt.cells.values import MissingWords

POINT, COMMA, SHARES = Notation("."), Notation(","), Notation(".", "%", (0.05, 0.4))


@pytest.mark.parametrize(
    ("cell", "notation", "expected"),
    [
        ("$8,576.20", POINT, 8576.2),
        ("8.576,20 €", POINT, 8576.2),
        ("USD 12", Notation(".", "$"), 12),
        ("12EUR", POINT, 12),
        ("CHF 1'234.50", POINT, 1234.5),
        ("1\u202f234,5\u00a0kr", POINT, 1234.5),
        ("₹1,23,456", POINT, 123456),
        *(
            (cell, POINT, -5.5)
            for cell in ("(5.5)", "($5.50)", "$(5.50)", "-$5.5", "$-5.5", "5,5-")
        ),
        ("1.234,-", POINT, 1234),
        ("$ -", POINT, 0),
        ("15%", SHARES, 0.15),
        ("(7,1 %)", SHARES, -0.071),
        (0.15, SHARES, 0.15),
        ("15%", Notation(sizes=(0, 100)), 15),
        ("15%", Notation(sizes=(0, 1)), 0.15),
        *(("1,234", n, x) for n, x in [(POINT, 1234), (COMMA, 1.234)]),
        *(("1.234", n, x) for n, x in [(POINT, 1.234), (COMMA, 1234), (Notation(), 1.234)]),
        (1.234, COMMA, 1.234),
        ("2.226", Notation(".", sizes=(1000, 3000)), 2226),
        ("2.226", Notation(".", sizes=(1000, 3000), stated=True), 2.226),
        ("2,226", Notation(sizes=(0, 5)), 2.226),
        ("2,226", Notation(".", sizes=(0, 500)), 2226),
    ],
)
def test_numbers_as_people_write_them(cell, notation, expected):
    assert notation.read(cell) == expected


@pytest.mark.parametrize(
    ("cell", "notation", "message"),
    [
        *((c, POINT, "not a finite") for c in ("(5", "--5", "$5%", "1,2,3", "ABC12", "$1e999")),
        ("1,234", Notation(), "--decimal"),
        ("1,5", Notation(".", stated=True), "not a finite"),
        ("€5", Notation(".", "$"), "is in €"),
        ("15%", Notation(sizes=(0, 5)), "had none"),
        (15, SHARES, "Add its % sign"),
    ],
)
def test_what_could_be_misread_is_refused(cell, notation, message):
    with pytest.raises(UnreadableError, match=message):
        notation.read(cell)


PIECES = ["1", "23", "456", "0", ".", ",", " ", "-", "$", "€", "%", "(", ")", "e", "1.234", "NA"]
CELLS = st.lists(st.lists(st.sampled_from(PIECES), max_size=4).map("".join), max_size=5)
NOTATIONS = st.builds(
    Notation,
    st.sampled_from(".,"),
    st.sampled_from(["", "$", "%"]),
    st.sampled_from([None, (0, 1), (900, 3000)]),
    st.booleans(),
)


@settings(max_examples=400)
@given(CELLS, NOTATIONS)
def test_a_column_reads_as_each_cell_does_alone(cells, notation):
    cells *= FEW_CELLS + 1
    array, na = pa.array(cells, pa.string()), MissingWords(["23", "1.23", "E"])
    expected = list(map(notation.attempt, cells[:5]))
    np.testing.assert_array_equal(try_numbers(array, notation)[:5], expected)
    assert without(na, array)[:5].is_null().to_pylist() == [cell in na for cell in cells[:5]]
    assert marks_shown(array, is_plain=False) == marks_shown(array[:5], is_plain=False)


@given(st.integers(-(10**7), 10**7), st.integers(0, 5), st.sampled_from(".,"))
def test_what_we_write_has_one_reading(whole, decimals, mark):
    number = whole / 10**decimals
    assert POINT.read(text := as_sure_text(number, mark)) == COMMA.read(text) == number
    plain = pa.array([f"{number:.{decimals}f}"])
    assert marks_shown(plain, is_plain=True) == marks_shown(plain, is_plain=False)


def test_a_word_for_missing_with_a_thousands_mark_hides_no_other_number():
    na = MissingWords(["1,000", "-99,9"])
    assert [cell in na for cell in ("1,000", -99.9, 1, "1")] == [True, True, False, False]


@pytest.mark.parametrize("known", [2**53, 10**18, 10**40, "1" * 30])
def test_a_long_id_matches_no_neighbour(known):
    codes = LabelCodes([str(known)])
    assert codes.code(f"0{known}") == codes.code(f"{known}.0") == 0
    assert codes.code(str(int(known) + 1)) == UNSEEN


@pytest.mark.parametrize("end", ["", "x"])
def test_a_million_digits_are_neither_a_number_nor_a_label(end):
    cell = "1" * 1_000_001 + end
    assert POINT.attempt(cell) == np.inf
    assert LabelCodes([1, 2]).code(cell) == UNSEEN
