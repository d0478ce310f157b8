"""The protocol's gRPC messages, as far as we use them. They are built here and need no compiler.

They have a pool of their own, since every client library registers the same names in the usual one.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

SERVICE = "inference.GRPCInferenceService"

# Each field's type, name and number. `*` repeats it, and `map:` makes it a map from text.
_MESSAGES = {
    "Named": "string name 1, string version 2",
    "Flag": "bool value 1",
    "ServerMetadata": "string name 1, string version 2, *string extensions 3",
    "ModelMetadata": "string name 1, *string versions 2, string platform 3, *Tensor inputs 4, "
    "*Tensor outputs 5, map:string properties 6",
    "Parameter": "bool bool_param 1, int64 int64_param 2, string string_param 3, "
    "double double_param 4, uint64 uint64_param 5",
    "Contents": "*bool bool_contents 1, *int32 int_contents 2, *int64 int64_contents 3, "
    "*uint32 uint_contents 4, *uint64 uint64_contents 5, *float fp32_contents 6, "
    "*double fp64_contents 7, *bytes bytes_contents 8",
    "Tensor": "string name 1, string datatype 2, *int64 shape 3, map:Parameter parameters 4, "
    "Contents contents 5",
    "AskedOutput": "string name 1, map:Parameter parameters 2",
    "InferRequest": "string model_name 1, string model_version 2, string id 3, "
    "map:Parameter parameters 4, *Tensor inputs 5, *AskedOutput outputs 6, *bytes raw 7",
    "InferResponse": "string model_name 1, string model_version 2, string id 3, "
    "map:Parameter parameters 4, *Tensor outputs 5, *bytes raw 6",
    "ConfigInput": "string name 1, int32 data_type 2, *int64 dims 4",
    "ConfigOutput": "string name 1, int32 data_type 2, *int64 dims 3",
    "ConfigText": "string string_value 1",
    "Config": "string name 1, string platform 2, int32 max_batch_size 4, *ConfigInput input 5, "
    "*ConfigOutput output 6, map:ConfigText parameters 14, string backend 17",
    "ConfigResponse": "Config config 1",
    "Duration": "uint64 count 1, uint64 ns 2",
    "Durations": "Duration success 1, Duration fail 2",
    "Statistics": "string name 1, string version 2, uint64 last_inference 3, "
    "uint64 inference_count 4, uint64 execution_count 5, Durations inference_stats 6",
    "StatisticsResponse": "*Statistics model_stats 1",
    "IndexEntry": "string name 1, string version 2, string state 3",
    "Index": "*IndexEntry models 1",
}
# The numbers of Triton's data types, of those that a task's tensors have.
DATA_TYPES = {"TYPE_BOOL": 1, "TYPE_INT64": 9, "TYPE_FP64": 12, "TYPE_STRING": 13}


def _add_field(message: Any, kind: str, name: str, number: int) -> None:
    fields = descriptor_pb2.FieldDescriptorProto
    if kind.startswith("map:"):
        entry = message.nested_type.add(name=f"{name.title()}Entry", options={"map_entry": True})
        _add_field(entry, "string", "key", 1)
        _add_field(entry, kind.removeprefix("map:"), "value", 2)
        kind = f"*{entry.name}"
    label = fields.LABEL_REPEATED if kind.startswith("*") else fields.LABEL_OPTIONAL
    field, kind = message.field.add(name=name, number=number, label=label), kind.lstrip("*")
    if kind.islower():
        field.type = getattr(fields, f"TYPE_{kind.upper()}")
    else:
        field.type, field.type_name = fields.TYPE_MESSAGE, kind


def _classes() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="tomrt.proto", package="tomrt", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for kind, field, number in map(str.split, fields.split(", ")):
            _add_field(message, kind, field, int(number))
    types = descriptor_pool.DescriptorPool().AddSerializedFile(file.SerializeToString())
    return {n: message_factory.GetMessageClass(t) for n, t in types.message_types_by_name.items()}


MESSAGES = _classes()
