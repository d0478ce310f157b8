import pytest

from tests.formats.files import read, workbook
from tomrt import TomrtError

ROWS = [
    ["town", "size"],
    *([town, n] for town, n in zip("abcdef", (3, 9, 4, 12, 7, 5), strict=True)),
]
SIZES = [3, 9, 4, 12, 7, 5]


def text(rows):
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


def sizes(table):
    return [None if cell is None else int(cell) for cell in table["size"].to_pylist()]


@pytest.mark.parametrize("saved", [text, lambda rows: workbook(s=rows)])
class TestEachFormat:
    @pytest.mark.parametrize("last", [["Total", 41], ["", 40], ["All towns", 40], ["Average", 7]])
    def test_a_last_total_is_left_out(self, tmp_path, saved, last):
        with pytest.warns(UserWarning, match="look like totals: 7. They were left out"):
            assert sizes(read(tmp_path, saved([*ROWS, last]))) == [*SIZES, None]

    def test_subtotals_are_told_by_their_sums(self, tmp_path, saved):
        rows = [*ROWS[:4], ["North total", 16], *ROWS[4:6], ["Total Recall", 2], ROWS[6]]
        with pytest.warns(UserWarning, match="totals: 4\\."):
            assert sizes(read(tmp_path, saved(rows))) == [3, 9, 4, None, 12, 7, 2, 5]

    @pytest.mark.parametrize(
        "notes",
        [
            [["---"], ["Source: a registry"]],
            [["", ""], ["Made up", ""], ["x", ""]],
            [["* Rounded"]],
        ],
    )
    def test_notes_below_are_left_out(self, tmp_path, saved, notes):
        with pytest.warns(UserWarning, match="left out the notes below"):
            assert sizes(read(tmp_path, saved(ROWS + notes))) == SIZES

    @pytest.mark.filterwarnings("error")
    def test_rows_with_gaps_stay(self, tmp_path, saved):
        rows = [*ROWS[:2], ["", ""], *ROWS[2:], ["Le Mans", ""]]
        assert sizes(read(tmp_path, saved(rows))) == [3, None, *SIZES[1:], None]


def test_no_row_of_data_passes_for_a_note(tmp_path):
    with pytest.raises(TomrtError, match="row 3 has 1 cells"):
        read(tmp_path, text([*ROWS[:3], ["Note: a break"], *ROWS[3:]]))


@pytest.mark.filterwarnings("error")
def test_signs_that_add_up_by_chance_are_no_total(tmp_path):
    signs = [1, -1, 1, -1, 1, 1]
    assert sizes(read(tmp_path, text([ROWS[0], *(["a", sign] for sign in signs)]))) == signs


@pytest.mark.parametrize("cell", ["x" * 120_000, "1" * 120_000 + "x"], ids=["word", "digits"])
def test_a_very_long_last_cell_is_data(tmp_path, cell):
    """Patterns that try each split of such a cell would take many minutes."""
    assert read(tmp_path, text([*ROWS, [cell, ""]]))["town"][-1].as_py() == cell
