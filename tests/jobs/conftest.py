import pytest

from tomrt.formats import reading, stored, text_encoding


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(text_encoding, "BLOCK_BYTES", 4_000)
    monkeypatch.setattr(reading, "_PARQUET_CELLS", 1)
    monkeypatch.setattr(stored, "IN_MEMORY_BYTES", 4_000)
