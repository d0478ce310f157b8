import re
import unicodedata
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tomrt
from tests import samples
from tests.export.c_programs import CC, CXX, NM, STRICT, Compiled, python_answers, run
from tests.forecast import panel
from tomrt.cells.labels import LabelCodes
from tomrt.export import task_to_c, to_onnx
from tomrt.model.task import predictor_of
from tomrt.training import Table, fit

pytestmark = pytest.mark.filterwarnings("ignore::tomrt.UnseenCategoryWarning")

HOSTILE = ['*/ #error "x', "a\\", "??/", "line\nbreak", "$name ${x}", "\u202e/*", "nul\0l"]
WORDS = ["Île Nord", "Straße", "Việt", "ΟΔΌΣ", "한글", "Aa", "aa", "two  words"]
NUMBERS = ["7", "1.5", "1200", "-3", "0", "1", "0.15", "12345678901234567890123"]
IDENTIFIERS = ["7", "007", "08", "1.1", "1.10", "2.50", "3.0", "Shop A", "1001"]


def check(model, name, rows, folder, *flags):
    task, compiled = tomrt.load(model, "native")[name], Compiled(model, name, folder, *flags)
    cells, expected = compiled.cells(task, rows), python_answers(task, rows)
    for count in (0, 1, 5, 96, 97, len(rows)):
        fault, found = compiled.predict(cells[:count])
        assert fault == 0
        np.testing.assert_allclose(found, expected[:count], rtol=1e-5, atol=1e-5)
    return compiled, cells


def test_labels_gaps_faults_and_threads(model_path, tmp_path):
    rows = samples.birds(200, 5).replace({"South": "unheard of"})
    compiled, cells = check(model_path, "birds", rows, tmp_path, "-O2", "-march=native")
    assert compiled.predictions == ["species=auk", "species=gull", "species=tern"]
    assert tomrt.load(model_path).checksum in compiled.header.read_text()
    for column, cell, fault in [
        (0, np.inf, 1),
        (1, -np.inf, 1),
        *((1, x, 3) for x in (3, -1, 0.5, 1e300)),
    ]:
        wrong = cells.copy()
        wrong[-1, column] = cell
        assert compiled.predict(wrong)[0] == fault
    assert compiled.library.m_predict(None, 1, None) == 4
    assert [compiled.code(column, "West") for column in (-1, 0, 4)] == [np.inf] * 3
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: compiled.predict(cells)[1].tobytes(), range(99)))) == 1


@pytest.mark.parametrize("name", ["c4", None])
def test_a_wide_family_with_its_own_units_and_dates(family_path, tmp_path, name):
    frames = samples.clinics(12, seed=1)
    rows = frames[name] if name else samples.stacked(frames).replace({"c9": "new"})
    name = name or tomrt.load(family_path).families[0]
    check(
        family_path, name, rows, tmp_path, *(["-O0"] if name == "c4" else ["-O1", "-march=native"])
    )


@pytest.mark.parametrize("name", ["sales", "store2/item3"])
def test_a_forecaster_as_it_stands(sales_path, tmp_path, name):
    model = tomrt.load(sales_path)
    model["sales"].learn(panel.LATER[0])
    model.save(tmp_path / "later.onnx")
    rows = pd.concat(panel.LATER[1:5]).replace({"store5": "new"})
    rows = rows if name == "sales" else rows.drop(columns=["store", "item"])
    compiled, cells = check(tmp_path / "later.onnx", name, rows, tmp_path, "-O0")
    assert compiled.predictions[-1] == "sold quantile 0.95"
    cells[0, 0] = np.inf
    assert compiled.predict(cells)[0] == 1


@pytest.mark.parametrize("options", [{"loss": "tweedie"}, {"loss": "binary-cross-entropy"}])
def test_links_quantiles_several_targets_and_codes_for_missing(options, tmp_path):
    rows = samples.parts(150).assign(length=lambda frame: frame.length.abs())
    rows.loc[::7, "x1"] = -999
    table = Table("parts", rows, ["length", "passed"], na=["-999"])
    trained = fit([table], steps=30, quantiles=[0.1, 0.9], progress=False, **options)
    to_onnx(trained, tmp_path / "m.onnx")
    check(tmp_path / "m.onnx", "parts", rows, tmp_path, "-O0")


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    folder, columns = tmp_path_factory.mktemp("labels"), [HOSTILE + WORDS, NUMBERS, IDENTIFIERS]
    names = [HOSTILE[0], HOSTILE[1], "shop"]
    rows = {
        name: np.resize(np.array(own, object), 360)
        for name, own in zip(names, columns, strict=True)
    }
    rows[HOSTILE[2]] = np.resize(np.array(HOSTILE, object), 360)
    naming = {"categorical": names[:2], "exact_labels": True, "task_column": "shop"}
    to_onnx(
        fit([Table("*/", rows, HOSTILE[2], **naming)], steps=2, progress=False), folder / "m.onnx"
    )
    schema = predictor_of(tomrt.load(folder / "m.onnx")["*/"]).schema
    return Compiled(folder / "m.onnx", "*/", folder, "-O0", "-trigraphs"), schema.given


def test_no_name_breaks_out_of_its_string_or_comment(labelled):
    compiled, _ = labelled
    assert compiled.library.m_column_name(0).decode() == HOSTILE[0]
    assert f"{HOSTILE[2]}={HOSTILE[3]}" in compiled.predictions
    strict = "-std=c89", "-pedantic", "-Wall", "-Werror"
    run(*CC, *strict, "-c", "-xc", compiled.header, "-o", compiled.header.with_name("h.o"))


SPELLINGS = [
    *(str.upper, str.title, str.lower, str.swapcase),
    *(lambda text, form=form: unicodedata.normalize(form, text) for form in ("NFC", "NFD")),
    *(form.format for form in (" {}\t", "\u00a0{}", "'{}", "0{}", "{}.0", "{}0", "{}e0", "+{}")),
    *(form.format for form in ("${}", "{} EUR", "({})", "{}%", "{}x")),
    lambda text: text.replace(" ", "   "),
    lambda text: text.replace(".", ","),
]
OTHERS = [
    "",
    "NA",
    "true",
    "FALSE",
    "1,200",
    "1.200,0",
    "1 001",
    "15%",
    "-0",
    "8",
    "2.5",
    "3",
    "Viê\u0323t",
]


@settings(max_examples=600)
@given(
    st.sampled_from(HOSTILE + WORDS + NUMBERS + IDENTIFIERS + OTHERS),
    st.sampled_from([str, *SPELLINGS]),
)
def test_labels_match_as_they_do_in_python(labelled, label, spelled):
    compiled, columns = labelled
    for place, column in enumerate(columns):
        expected = LabelCodes(column.labels, column.name == "shop").code(spelled(label))
        found = compiled.code(place, spelled(label))
        # An amount that no float holds exactly is found only in C++.
        assert found == expected if expected >= 0 else np.isnan(found) or len(label) > 20


@given(st.binary(max_size=300))
def test_any_bytes_give_a_code_or_nan(labelled, data):
    found = labelled[0].code(0, b"\xff" + data), labelled[0].code(1, data)
    assert np.isnan(found[0]) and (np.isnan(found[1]) or found[1] in range(len(NUMBERS)))


def test_two_models_link_into_a_c_program_with_no_heap_or_mutable_global(cli, model_path, tmp_path):
    for task in ("birds", "meters"):
        assert cli("export", model_path, "--task", task, "--format", "c", "-o", "out/")[0] == 0
        run(*CXX, *STRICT, "-fno-pie", "-c", f"out/{task}.cpp", "-o", f"{task}.o")
    kinds = dict(line.split()[:2] for line in run(*NM, "-P", "birds.o").splitlines())
    # On Windows it lists the sections too, even the empty ones.
    assert not [name for name, kind in kinds.items() if kind in "bBdD" and name[0] != "."]
    assert not [name for name in kinds if re.search("alloc|^_Zn[wa]|__cxa", name)]
    (tmp_path / "main.c").write_text(
        '#include <stdio.h>\n#include "out/birds.h"\n#include "out/meters.h"\n'
        "int main(void) { double x[4] = {0}, y[3]; int fault = birds_predict(x, 1, y); x[0] = 1e9;"
        'fault |= meters_predict(x, 1, y); printf("%.17g", y[0]); return fault; }'
    )
    run(*CC, "-no-pie", "main.c", "birds.o", "meters.o", "-lm", "-o", "a.out")
    assert float(run("./a.out")) == pytest.approx(
        tomrt.load(model_path)["meters"].predict([1e9, 0])[0], abs=1e-4
    )
    with pytest.raises(AssertionError, match="without fast math"):
        run(*CXX, "-E", "-o", "unused", "-ffast-math", "out/birds.cpp")


def test_names_and_refusals(cli, labelled, model_path, tmp_path):
    model = labelled[0].header.with_name("m.onnx")
    assert [path.name for path in task_to_c(model, "1.10", tmp_path)] == [
        "task_1_10.h",
        "task_1_10.cpp",
    ]
    for arguments, cure in {
        (samples.ROOT / "tests/format1/model.onnx", "--task", "north"): "Train it again",
        (model_path, "--task", "birds", "--name", "../x"): "Give --name",
    }.items():
        status, _, err = cli("export", *arguments, "--format", "c", "-o", "refused")
        assert status and cure in err and not (tmp_path / "refused").exists()
