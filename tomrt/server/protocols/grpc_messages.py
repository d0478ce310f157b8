"""The classes of messages.proto, from the descriptors that protoc wrote beside it.

They have a pool of their own, since every client library registers the same names in the usual one.
"""

from pathlib import Path

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

SERVICE, HEALTH_SERVICE = "inference.GRPCInferenceService", "grpc.health.v1.Health"
# The numbers of Triton's data types, of those that a task's tensors have.
DATA_TYPES = {"TYPE_BOOL": 1, "TYPE_INT64": 9, "TYPE_FP64": 12, "TYPE_STRING": 13}
SERVING, NOT_SERVING, SERVICE_UNKNOWN = 1, 2, 3

DESCRIPTORS = Path(__file__).with_name("messages.binpb")
_FILE = descriptor_pb2.FileDescriptorSet.FromString(DESCRIPTORS.read_bytes()).file[0]
_TYPES = descriptor_pool.DescriptorPool().AddSerializedFile(_FILE.SerializeToString())
MESSAGES = {n: message_factory.GetMessageClass(t) for n, t in _TYPES.message_types_by_name.items()}
