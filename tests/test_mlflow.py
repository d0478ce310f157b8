import zipfile
from pathlib import Path

import onnx
import pytest

import tomrt
import tomrt.mlflow
from tests import samples

mlflow = pytest.importorskip("mlflow")
pytestmark = pytest.mark.filterwarnings("ignore")


def test_a_logged_model_loads_and_predicts(model_path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/runs.db")
    frame, model = samples.birds(20)[5:].astype({"island": "category"}), tomrt.load(model_path)
    with mlflow.start_run():
        info = tomrt.mlflow.log_model(model_path, "m", task="birds", input_example=frame[:2])
    assert info.signature.inputs.input_names() == model["birds"].columns
    assert info.signature.outputs.input_names() == ["species"]
    assert tomrt.mlflow.load_model(info.model_uri).checksum == model.checksum
    generic = mlflow.pyfunc.load_model(info.model_uri)
    found = generic.predict(frame, params={"proba": True})
    assert (found.index == frame.index).all() and (
        found.species == model["birds"].predict(frame)
    ).all()
    assert (found.iloc[:, 1:] == model["birds"].predict_proba(frame)).all(axis=None)


def test_a_model_of_several_tasks_is_asked_for_one(family, family_path, tmp_path):
    frame, model = samples.clinic(0, 3), tomrt.load(family_path)
    for name, given in (("trained", family), ("loaded", model)):
        tomrt.mlflow.save_model(given, tmp_path / name)
        generic = mlflow.pyfunc.load_model(tmp_path / name)
        assert (
            generic.predict(frame, {"task": "c0"}).stay == model["c0"].predict(frame)["stay"]
        ).all()
    with pytest.raises(tomrt.TomrtError, match="params"):
        generic.predict(frame)
    with pytest.raises(tomrt.TomrtError, match="new or empty"):
        tomrt.mlflow.save_model(model, tmp_path / "loaded")
    with pytest.raises(tomrt.TomrtError, match="no task 'fish'"):
        tomrt.mlflow.save_model(model, tmp_path / "third", task="fish")
    assert {path.name for path in tmp_path.iterdir()} == {"trained", "loaded"}


def test_the_onnx_flavours_copy_says_what_happened(model_path, tmp_path):
    mlflow.onnx.save_model(onnx.load(model_path), tmp_path / "m", pip_requirements=["onnx"])
    with pytest.raises(tomrt.TomrtError, match=r"MLflow's ONNX flavour.*tomrt\.mlflow"):
        tomrt.load(tmp_path / "m" / "model.onnx")
    onnx.save(onnx.load(tmp_path / "m" / "model.onnx"), tmp_path / "joined.onnx")
    assert tomrt.load(tmp_path / "joined.onnx").checksum == tomrt.load(model_path).checksum


def test_a_logged_model_keeps_its_metadata_code_and_requirements(model_path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/runs.db")
    Path("needs.txt").write_text("# Ours.\nscipy>=1  # Why.\n-r more.txt\n")
    Path("more.txt").write_text("rich\n")
    Path("helper.py").write_text("")
    options = {"extra_pip_requirements": "needs.txt", "code_paths": ["helper.py"]}
    with mlflow.start_run():
        info = tomrt.mlflow.log_model(model_path, "m", metadata={"team": "a"}, **options)
    folder = Path(mlflow.artifacts.download_artifacts(info.model_uri))
    _, wheel, *others = (folder / "requirements.txt").read_text().splitlines()
    assert info.metadata == {"team": "a"} and others == ["pandas", "scipy>=1", "rich"]
    assert (folder / info.flavors["python_function"]["code"] / "helper.py").exists()
    names = zipfile.ZipFile(folder / wheel).namelist()
    assert "tomrt/mlflow.py" in names and any(
        n.startswith("tomrt/kernels/_native.cp") for n in names
    )
    tomrt.mlflow.save_model(model_path, "own", pip_requirements="needs.txt")
    assert Path("own/requirements.txt").read_text().splitlines()[1:] == ["scipy>=1", "rich"]


def test_a_member_is_chosen_by_params_with_its_own_spellings(family_path, tmp_path):
    model, rows = tomrt.load(family_path), samples.clinics(4, 1)["c2"]
    tomrt.mlflow.save_model(model, tmp_path / "m", task=model.families[0])
    found = mlflow.pyfunc.load_model(tmp_path / "m").predict(rows, {"task": "c2"})
    assert found.Stay.tolist() == model["c2"].predict(rows)["Stay"].tolist()
