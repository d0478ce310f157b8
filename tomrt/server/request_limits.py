"""The limits on requests' sizes, numbers and times, for each worker. docs/serving.md lists them."""

BODY_BYTES = 16 << 20
ROWS = 100_000
PREDICTIONS = 2_000_000
EXPLAINED_CELLS = 100_000
# Series times periods, before any are summed.
FORECAST_ROWS = 2_000_000
CONNECTIONS = 2_048
# The bodies of all large requests that are waiting, and their responses that are not yet taken.
HELD_BYTES = 128 << 20
# A gRPC message's size is known only once it has come. With more on their way than this, the
# oldest have only so long in all.
ARRIVING_MESSAGES, CROWDED_SECONDS = 16, 3.0

# Past any of these a request is large, and goes to another process.
SMALL_BYTES = 32 << 10
SMALL_PREDICTIONS = 4_096
SMALL_ROWS = 256
SMALL_EXPLAINED_CELLS = 32

# To send a request or take a response, a client has this long, and more for each byte.
TRANSFER_SECONDS = 10.0
SECONDS_PER_BYTE = 2e-6
IDLE_SECONDS = 75.0
DRAIN_SECONDS = 30.0

# The metrics name so many of a model's tasks, of all models' tasks, and of their columns.
LABELLED_TASKS, LABELS, LABELLED_COLUMNS = 100, 200, 2_000
# Row readers that are cached, for the members of a family that each need their own.
READERS = 10_000
