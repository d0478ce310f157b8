"""The sizes past which tomrt refuses. docs/runtime.md lists them for users."""

MAX_COLUMNS = 10_000
MAX_CATEGORIES = 10_000
MAX_CLASSES = 1_000
MAX_QUANTILES = 99
MAX_VARIABLES = 100_000
# A task's variables times the width times the depth, which sets the memory to compile it.
MAX_FOLDED_TERMS = 1 << 26
# Of a model: its lone tasks and families, and then its families' members in all.
MAX_TASKS = 10_000
MAX_MEMBERS = 1_000_000
# The columns that name a member together, and the periods ahead that a model is trained for.
MAX_KEYS, MAX_HORIZON = 6, 1_000
# Series times periods, in one forecast, evaluation or table that is filled with zeros.
MAX_FORECAST_ROWS = 30_000_000
# Of a task over time: its numeric targets and its classes together.
MAX_CHANNELS = 1_000
MAX_WIDTH = 1_024
MAX_DEPTH = 32
MAX_EMBEDDING_SIZE = 1_024
MAX_THREADS = 256
MAX_MODEL_BYTES = 1 << 30
MAX_METADATA_BYTES = 128 << 20
MAX_FILE_COLUMNS = 100_000
MAX_ROW_BYTES = 16 << 20
MAX_WORKBOOK_BYTES = 2 << 30

# Past this, a task's other columns run the encoder itself: as exact, but slower.
TASK_TABLE_BYTES = 256 << 20
# Past this, a model forgets some of its compiled tasks, until their next use.
MODEL_MEMORY_BYTES = 2 << 30
