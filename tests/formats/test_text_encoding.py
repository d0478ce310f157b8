import gzip
import io

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.formats.files import read
from tomrt import TomrtError
from tomrt.formats import text_encoding

FILLER = "Bern,1\n" * 50
pytestmark = pytest.mark.filterwarnings("ignore:.*it was read as Windows-1252")


@pytest.fixture(params=[64, text_encoding.BLOCK_BYTES], autouse=True)
def block_bytes(request, monkeypatch):
    monkeypatch.setattr(text_encoding, "BLOCK_BYTES", request.param)


def towns(tmp_path, data, **dialect):
    return set(read(tmp_path, data, **dialect)["town"].to_pylist())


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize(
    ("town", "encoding"),
    [
        *((town, "utf-8") for town in ("Zürich", "€5", "京", "Łódź", "😀", "\ufffd")),
        *((town, "cp1252") for town in ("Zürich", "€5", "„Maß“", "CAFÉ\u201d é", "ÅÄÖ ßø")),
        *(("Łódź €", name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")),
    ],
)
def test_unicode_and_windows_1252_need_no_flag(tmp_path, town, encoding, late):
    text = "town,size\n" + FILLER * late + f"{town},2\n" + FILLER
    assert towns(tmp_path, text.encode(encoding)) == {"Bern", town}


def test_a_bad_byte_may_be_the_last(tmp_path):
    assert towns(tmp_path, "size,town\n1,Lomé".encode("cp1252")) == {"Lomé"}


@pytest.mark.parametrize("town", ["Zürich", "l\u2019Isle", "Москва", "北京", "μg"])
@pytest.mark.parametrize("gap", ["", FILLER])
@pytest.mark.parametrize("order", [1, -1])
def test_one_bad_byte_in_utf8_is_a_message(tmp_path, town, gap, order):
    lines = [f"{town},2\n".encode(), gap.encode(), b"Lom\xe9,3\n"][::order]
    with pytest.raises(TomrtError, match=r"t\.csv: .*(Lom|its start).*--encoding"):
        read(tmp_path, b"town,size\n" + b"".join(lines))


@pytest.mark.parametrize(
    ("town", "encoding"), [("Москва", "cp1251"), ("東京", "shift_jis"), ("Zürich", "UTF-8")]
)
def test_any_other_encoding_can_be_named(tmp_path, town, encoding):
    mark = "\ufeff" * (encoding == "UTF-8")
    for text in (f"town,size\n{town},2\n", f'{{"town": "{town}", "size": 2}}'):
        data = (mark + text).encode(encoding)
        for saved in (data, gzip.compress(data)):
            assert towns(tmp_path, saved, encoding=encoding) == {town}


@pytest.mark.parametrize("name", ["klingon", "", "base64", "a\0"])
def test_a_name_that_is_no_encoding(tmp_path, name):
    with pytest.raises(TomrtError, match="there is no encoding"):
        read(tmp_path, "town,size\n", encoding=name)


def test_a_named_encoding_is_never_second_guessed(tmp_path):
    with pytest.raises(TomrtError, match=r"after '.*Z' is not utf-8"):
        read(tmp_path, "town,size\nZürich,2\n".encode("cp1252"), encoding="utf-8")


def test_unmarked_utf16_that_starts_outside_latin_1_is_told_its_flag(tmp_path):
    data = "Łuk,town\n1,Łódź\n".encode("utf-16-le")
    with pytest.raises(TomrtError, match=r"zero bytes.*--encoding utf-16-le"):
        read(tmp_path, data)
    assert towns(tmp_path, data, encoding="utf-16-le") == {"Łódź"}


def test_windows_1252_is_told_once_with_a_word_from_the_file(tmp_path):
    with pytest.warns(
        UserWarning, match="Windows-1252, which gives 'Ìîñêâà,2'.*--encoding"
    ) as told:
        read(tmp_path, ("town,size\n" + "Москва,2\n" * 99).encode("cp1251"))
    assert len(told) == 1


@given(st.text(st.characters(codec="utf-8", min_codepoint=32), min_size=1))
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
def test_any_utf8_is_read_as_that(text):
    data = f"a,{text}\n".encode()
    assert b"".join(text_encoding.utf8_blocks(io.BytesIO(data), None, pytest.fail)) == data
