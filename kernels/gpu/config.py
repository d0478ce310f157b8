"""How the kernels are compiled and launched. Nothing that is compiled depends on the batch size."""

import json
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import torch

WIDTHS = (16, 32, 64, 128, 256)
PRECISIONS = ("float32", "float16")
OUTPUT_TILE = 16
# The tiles that won `make gpu-check`'s sweep, by `tuned_key`. Any other case takes a default.
TUNED_FILE = Path(__file__).with_name("tuned.json")
TUNED: dict[str, dict[str, int]] = json.loads(TUNED_FILE.read_text())

# From this many tensor-core products per cell, reading a table should be the cheaper encoder.
# That is arithmetic on an H100's data sheet; `tomrt bench` on a GPU times both.
_TABLE_FROM_PRODUCTS = 7
_COLUMNS_PER_SPLIT = 4
MAX_SPLITS = 32


@dataclass(frozen=True)
class Config:
    """A kernel's tile sizes and precision."""

    width: int  # Padded to one of WIDTHS.
    precision: str
    rows: int
    warps: int
    # How many of a matrix's inputs are in shared memory at once.
    chunk: int
    # For ramps: the columns of a group, and how many knots' and blocks' matrices load ahead.
    columns: int = 32
    stages: int = 1
    core_stages: int = 1
    # Whether cells go to the tensor cores' layout early, which does not compile for sm_100.
    relayout: bool = True

    @property
    def parts(self) -> int:
        """How many float16 numbers hold one factor: two for float32, and one for float16."""
        return 2 if self.precision == "float32" else 1

    def constants(self) -> dict[str, int]:
        return {"ROWS": self.rows, "WIDTH": self.width, "CHUNK": self.chunk, "PARTS": self.parts}

    def ramp_constants(self) -> dict[str, int]:
        own = {"COLUMNS": self.columns, "STAGES": self.stages, "CORE_STAGES": self.core_stages}
        return self.constants() | own | {"RELAYOUT": self.relayout}

    def options(self) -> dict[str, int]:
        return {"num_warps": self.warps, "num_stages": 1, "enable_fp_fusion": True}


# Rows, warps and chunk for each width: the largest tiles that keep their state in registers.
_TILES = {16: (64, 4, 16), 32: (64, 4, 32), 64: (64, 8, 64), 128: (32, 8, 64), 256: (16, 8, 64)}
# Hopper's wgmma needs 64 rows, and saves registers by reading its operands from shared memory.
_HOPPER_TILE_128 = (64, 8, 128)
# The same for ramps, with their columns, stages and core stages. The narrow ones have one group of
# four warps, as the winner at width 128 has.
_RAMP_TILES = {
    16: (64, 4, 16, 32, 3, 2),
    32: (64, 4, 32, 32, 3, 2),
    64: (64, 4, 64, 32, 3, 2),
    128: (64, 8, 64, 32, 3, 1),
    256: (32, 8, 64, 16, 3, 1),
}
_HOPPER_RAMP_TILE_128 = (128, 8, 128, 32, 3, 2)
# With 64 rows, Triton 3.6 would ask Blackwell for more tensor memory than it has.
_BLACKWELL_RAMP_TILE_128 = (32, 8, 64, 32, 3, 1)


def config_for(width: int, precision: str, capability: int, decoder_blocks: int = 0) -> Config:
    """The configuration of a kernel that runs the true encoder, or reads exact tables.

    `decoder_blocks` is for a kernel that also runs them: past one, it holds another tile.
    """
    padded = _padded(width, precision)
    if decoder_blocks > 1:
        return Config(padded, precision, *_TILES[padded])
    tile = _HOPPER_TILE_128 if (padded, capability) == (128, 90) else _TILES[padded]
    return _tuned("direct", Config(padded, precision, *tile), capability)


def ramp_config_for(width: int, precision: str, capability: int) -> Config:
    """The configuration of a kernel for a task with fixed knots."""
    padded = _padded(width, precision)
    tile = _HOPPER_RAMP_TILE_128 if (padded, capability) == (128, 90) else _RAMP_TILES[padded]
    has_tensor_memory = capability // 10 in (10, 11)
    if has_tensor_memory and (padded, precision) == (128, "float32"):
        tile = _BLACKWELL_RAMP_TILE_128
    default = replace(Config(padded, precision, *tile), relayout=not has_tensor_memory)
    return _tuned("ramps", default, capability)


def tuned_key(kernel: str, config: Config, capability: int) -> str:
    return f"{kernel}, sm_{capability}, width {config.width}, {config.precision}"


def _tuned(kernel: str, default: Config, capability: int) -> Config:
    return replace(default, **TUNED.get(tuned_key(kernel, default, capability), {}))  # type: ignore[arg-type]


def _padded(width: int, precision: str) -> int:
    if not 1 <= width <= WIDTHS[-1]:
        raise ValueError(f"the Triton kernels take widths up to {WIDTHS[-1]}, not {width}")
    if precision not in PRECISIONS:
        raise ValueError(f"the precision is {' or '.join(PRECISIONS)}, not {precision!r}")
    return next(size for size in WIDTHS if size >= width)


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
