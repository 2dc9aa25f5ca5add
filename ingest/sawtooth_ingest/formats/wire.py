"""The little of protobuf's wire format that its parser does not offer."""

from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import DecodeError

_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


def varint(content: memoryview, at: int) -> tuple[int, int]:
    """The number at this offset, and the offset after it."""
    number = 0
    for index, byte in enumerate(content[at : at + 10]):
        number |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return number, at + index + 1
    raise DecodeError("a number does not end")


def with_valid_text(content: bytes, message: Descriptor) -> bytes:
    """Puts "?" for bytes that are not UTF-8. The parser refuses a whole request for one string cut badly."""
    mended = bytearray(content)
    _mend(memoryview(mended), message)
    return bytes(mended)


def _mend(content: memoryview, message: Descriptor) -> None:
    at = 0
    while at < len(content):
        tag, at = varint(content, at)
        field, kind = message.fields_by_number.get((tag >> 3) % 2**29), tag & 7
        if kind == _VARINT:
            _, at = varint(content, at)
        elif kind in _FIXED_SIZES:
            at += _FIXED_SIZES[kind]
        elif kind == _DELIMITED:
            size, at = varint(content, at)
            value, at = content[at : at + size], at + size
            if field and field.message_type:
                _mend(value, field.message_type)
            elif field and field.type == FieldDescriptor.TYPE_STRING:
                value[:] = str(value, errors="surrogateescape").encode(errors="replace")
        else:
            raise DecodeError("a field has no known type")
