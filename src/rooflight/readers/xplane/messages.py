"""The few fields of XPlane and HLO that are read, declared for the protobuf runtime.

The numbers are those of xplane.proto, hlo.proto and xla_data.proto in jaxlib 0.10.2.
"""

from functools import cache
from typing import Any

from rooflight.core.errors import RooflightError, import_extra

# A field is `number name type`, with * for a list and ? for one of a message's alternatives.
# Large parts stay bytes, so that only one of them is unpacked at a time.
_MESSAGES = {
    "Space": "1 planes *bytes, 2 errors *string, 3 warnings *string",
    "Plane": "2 name string, 3 lines *bytes, 4 event_metadata *MetadataEntry, "
    "5 stat_metadata *MetadataEntry, 6 stats *Stat",
    "MetadataEntry": "1 key int64, 2 value Metadata",
    "Metadata": "2 name string, 5 stats *Stat",
    "Line": "1 id int64, 2 name string, 3 start_ns int64, 4 events *Event",
    "Event": "1 metadata int64, 2 offset_ps int64, 3 duration_ps int64, 4 stats *bytes",
    "Stat": "1 metadata int64, 2 real ?double, 3 unsigned ?uint64, 4 signed ?int64, "
    "5 text ?string, 6 data ?bytes, 7 reference ?uint64",
    "Hlo": "1 module Module",
    "Module": "1 name string, 3 computations *Computation, 6 entry int64, "
    "7 schedule Schedule, 17 stacks Stacks, 22 payloads *bytes",
    "Schedule": "1 orders *OrderEntry",
    "OrderEntry": "1 key int64, 2 value Group",
    "Stacks": "1 files *string, 2 functions *string, 3 locations *Location, 4 frames *Frame",
    "Location": "1 file int32, 2 function int32, 3 line int32",
    "Frame": "1 location int32, 2 parent int32",
    "Computation": "2 instructions *Instruction, 5 id int64, 6 root int64",
    "Instruction": "1 name string, 2 opcode string, 3 shape bytes, 7 origin Origin, "
    "9 parameter int64, 13 tuple_index int64, 15 window Window, "
    "16 convolution ConvolutionAxes, 28 target string, 30 dot DotAxes, 32 fft_length *int64, "
    "35 id int64, 36 operands *int64, 38 called *int64, 43 config bytes, 49 groups *Group, "
    "51 precision Precision, 52 pairs *Pair, 87 device_list DeviceList, 90 ragged RaggedAxes, "
    "92 iota_groups IotaGroups, 93 mesh_groups MeshGroups, 99 config_payload Payload",
    "Payload": "1 value ?bytes, 2 id ?int64",
    "Shape": "2 type int32, 3 dimensions *int64, 4 members *Shape, 5 layout Layout",
    "Layout": "1 minor_to_major *int64",
    "Origin": "2 scope string, 3 file string, 4 line int32, 15 frame int32",
    "Window": "1 axes *WindowAxis",
    "WindowAxis": "1 size int64, 6 base_dilation int64",
    "ConvolutionAxes": "10 output_feature int64, 11 input_spatial *int64, 12 output_spatial *int64",
    "DotAxes": "1 lhs_contracting *int64, 2 rhs_contracting *int64, 3 lhs_batch *int64, "
    "4 rhs_batch *int64",
    "RaggedAxes": "1 dot DotAxes",
    "Precision": "1 operands *int32, 2 algorithm int32",
    "Group": "1 members *int64",
    "Pair": "1 source int64, 2 target int64",
    "DeviceList": "1 groups *Group, 2 iota_groups IotaGroups",
    "IotaGroups": "1 count int64, 2 size int64",
    "MeshGroups": "1 mesh Mesh, 2 axes *MeshAxisPart",
    "Mesh": "1 axes *Sized",
    "MeshAxisPart": "1 axis int64, 2 part Sized",
    "Sized": "2 size int64",
}


def damaged(cause: str) -> RooflightError:
    return RooflightError(
        f"this XPlane profile is damaged: {cause}",
        hint="Copy the file again from where it was recorded, once the profiler has stopped.",
    )


def parse(message: str, data: bytes | bytearray) -> Any:
    kind = message_class(message)
    try:
        return kind.FromString(data)
    except import_extra("google.protobuf.message", "jax").DecodeError as error:
        raise damaged("it is cut off, or some of its bytes have changed") from error


@cache
def message_class(name: str) -> Any:
    factory = import_extra("google.protobuf.message_factory", "jax")
    return factory.GetMessageClass(_pool().FindMessageTypeByName(name))


@cache
def _pool() -> Any:
    descriptors = import_extra("google.protobuf.descriptor_pb2", "jax")
    file = descriptors.FileDescriptorProto(name="xplane", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        if "?" in fields:
            message.oneof_decl.add(name="choice")
        for number, field_name, declared in map(str.split, fields.split(",")):
            field, kind = (
                message.field.add(name=field_name, number=int(number)),
                declared.strip("*?"),
            )
            field.label = field.LABEL_REPEATED if "*" in declared else field.LABEL_OPTIONAL
            if kind in _MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
            if "?" in declared:
                field.oneof_index = 0
    pool = import_extra("google.protobuf.descriptor_pool", "jax").DescriptorPool()
    pool.Add(file)
    return pool
