import pytest

from tomrt.formats import parquet, stored, text_encoding


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(text_encoding, "BLOCK_BYTES", 4_000)
    monkeypatch.setattr(parquet, "PART_CELLS", 1)
    monkeypatch.setattr(stored, "IN_MEMORY_BYTES", 4_000)
