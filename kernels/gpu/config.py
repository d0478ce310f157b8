"""How the kernels are compiled and launched. Nothing that is compiled depends on the batch size."""

from dataclasses import dataclass
from functools import cache

import torch

WIDTHS = (32, 64, 128, 256)
PRECISIONS = ("float32", "float16")

# From this many tensor-core products per cell, reading a table should be the cheaper encoder.
# That is arithmetic on an H100's data sheet; `tomrt bench` on a GPU times both.
_TABLE_FROM_PRODUCTS = 7
_COLUMNS_PER_SPLIT = 4
MAX_SPLITS = 32


@dataclass(frozen=True)
class Config:
    width: int  # Padded to one of WIDTHS.
    precision: str
    rows: int
    warps: int
    # How many of a matrix's inputs are in shared memory at once.
    chunk: int

    @property
    def parts(self) -> int:
        """A float32 factor is held as two float16 parts, and a float16 one as itself."""
        return 2 if self.precision == "float32" else 1

    def constants(self) -> dict[str, int]:
        return {"ROWS": self.rows, "WIDTH": self.width, "CHUNK": self.chunk, "PARTS": self.parts}

    def options(self) -> dict[str, int]:
        return {"num_warps": self.warps, "num_stages": 1, "enable_fp_fusion": True}


# Rows, warps and chunk for each width: the largest tiles that keep their state in registers.
_TILES = {32: (64, 4, 32), 64: (64, 8, 64), 128: (32, 8, 64), 256: (16, 8, 64)}
# Hopper's wgmma needs 64 rows, and saves registers by reading its operands from shared memory.
_HOPPER_TILE_128 = (64, 8, 128)


def config_for(width: int, precision: str, capability: int, decoder_blocks: int = 0) -> Config:
    """`decoder_blocks` is for a kernel that also runs them: past one, it holds another tile."""
    if not 1 <= width <= WIDTHS[-1]:
        raise ValueError(f"the Triton kernels take widths up to {WIDTHS[-1]}, not {width}")
    if precision not in PRECISIONS:
        raise ValueError(f"the precision is {' or '.join(PRECISIONS)}, not {precision!r}")
    padded = next(size for size in WIDTHS if size >= width)
    wide_tile = padded == 128 and capability == 90 and decoder_blocks <= 1
    return Config(padded, precision, *(_HOPPER_TILE_128 if wide_tile else _TILES[padded]))


@cache
def capability_of(device: torch.device) -> int:
    if device.type != "cuda":
        return 90
    major, minor = torch.cuda.get_device_capability(device)
    return 10 * major + minor


def prefers_tables(config: Config, encoder_blocks: int) -> bool:
    return encoder_blocks * (3 if config.parts == 2 else 1) >= _TABLE_FROM_PRODUCTS


@cache
def processors(device: torch.device) -> int:
    if device.type != "cuda":
        return 4  # The interpreter plays a small GPU, so that it too splits small batches.
    return int(torch.cuda.get_device_properties(device).multi_processor_count)


def grid(config: Config, rows: int, columns: int, device: torch.device) -> tuple[int, int]:
    """Tiles of rows, and splits of the columns where the tiles alone would leave the GPU idle."""
    tiles = -(-rows // config.rows)
    spare = processors(device) // max(tiles, 1)
    return tiles, max(1, min(spare, columns // _COLUMNS_PER_SPLIT, MAX_SPLITS))
