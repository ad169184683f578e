"""Protocol buffers, whose descriptors are none of a user's business."""

from __future__ import annotations

from ipython_pickleviz.known.record import KnownType

PROTOBUF = KnownType(
    (
        "google.protobuf.message.Message",
        "google.protobuf.descriptor.DescriptorBase",
        "google.protobuf.internal.containers.BaseContainer",
        "google.protobuf.internal.enum_type_wrapper.EnumTypeWrapper",
    ),
    "unknown",
)
