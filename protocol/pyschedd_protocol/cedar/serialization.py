"""Serialization of the values in a message. Values have no type tags: both sides know their order.

An integer of any width is eight bytes. A string ends in NUL, and on an encrypted stream it has a length
prefix, so an `Encoding` belongs to a connection. An ad is a count, that many strings of the form `Name =
expression`, and two obsolete strings.
"""

from collections.abc import Iterable, Sequence
from math import frexp, isfinite
from struct import Struct, error

from pyschedd_protocol.native import ProtocolError

# Bytes are already encoded, a list is an ad's lines, and None is the null string.
type Value = int | float | str | bytes | list[str] | None

_INTEGER = Struct(">q")
_pack, _unpack = _INTEGER.pack, _INTEGER.unpack_from
_NULL = b"\xad"
_PRIVATE_MARKER = "ZKM"
_MAX_AD_LINES = 1_000_000
_FRACTION_SCALE = 2**31 - 1


class Encoding:
    """Encodes values as bytes that may be concatenated and cached.

    Use PLAINTEXT_ENCODING or LENGTH_PREFIXED_ENCODING. To send many ads that share lines, encode those once:

        prefix = encoding.encode_integer(len(shared) + len(unique)) + encoding.encode_strings(shared)
        body = prefix + encoding.encode_strings(unique) + encoding.ad_end
    """

    __slots__ = ("ad_end", "is_length_prefixed")

    def __init__(self, is_length_prefixed: bool) -> None:
        self.is_length_prefixed = is_length_prefixed
        self.ad_end = self.encode_strings(("", ""))

    encode_integer = staticmethod(_pack)

    def encode_string(self, text: str) -> bytes:
        # A NUL would end the string early, and the rest would be read as further values.
        data = text.replace("\0", "\ufffd").encode("utf-8", "surrogateescape") + b"\0"
        return _pack(len(data)) + data if self.is_length_prefixed else data

    def encode_strings(self, texts: Iterable[str]) -> bytes:
        return b"".join(map(self.encode_string, texts))

    def encode_ad(self, lines: Sequence[str]) -> bytes:
        return _pack(len(lines)) + self.encode_strings(lines) + self.ad_end

    def encode_values(self, *values: Value) -> bytes:
        """Encode each of `values` by its type: int or bool, float, str, None, an ad's lines, or raw bytes."""
        return b"".join(map(self._encode_value, values))

    def _encode_value(self, value: Value) -> bytes:
        if isinstance(value, int):
            return _pack(value)
        if isinstance(value, str):
            return self.encode_string(value)
        if isinstance(value, bytes):
            return value
        if isinstance(value, list):
            return self.encode_ad(value)
        if value is None:
            return _pack(1) + _NULL if self.is_length_prefixed else _NULL
        return _encode_real(value)


def _encode_real(number: float) -> bytes:
    fraction, exponent = frexp(number if isfinite(number) else 0)
    return _pack(int(fraction * _FRACTION_SCALE)) + _pack(exponent)


PLAINTEXT_ENCODING = Encoding(is_length_prefixed=False)
LENGTH_PREFIXED_ENCODING = Encoding(is_length_prefixed=True)


class Message:
    """A received message. Each `read_` method consumes the next value, or raises ProtocolError."""

    __slots__ = ("_is_length_prefixed", "_offset", "data")

    def __init__(self, data: bytes, is_length_prefixed: bool) -> None:
        self.data = data
        self._offset = 0
        self._is_length_prefixed = is_length_prefixed

    @property
    def is_finished(self) -> bool:
        return self._offset >= len(self.data)

    def read_integer(self) -> int:
        try:
            number: int = _unpack(self.data, self._offset)[0]
        except error:
            raise ProtocolError("a message ends where an integer should be") from None
        self._offset += 8
        return number

    def read_byte(self) -> int:
        return self.read_bytes(1)[0]

    def read_real(self) -> float:
        fraction, exponent = self.read_integer() / _FRACTION_SCALE, self.read_integer()
        if abs(exponent) > 1100:
            raise ProtocolError("a real is out of range")
        return fraction * 2.0 ** (exponent // 2) * 2.0 ** (exponent - exponent // 2)

    def read_string(self) -> str:
        """Read a string. The null string is returned as an empty string."""
        data, start = self.data, self._offset
        if self._is_length_prefixed:
            length = self.read_integer()
            start += 8
            end = start + length - 1
            if length == 1 and data[start : end + 1] == _NULL:
                self._offset += 1
                return ""
            if data.find(0, start) != end or length < 1:
                raise ProtocolError("a string does not match its length prefix")
        else:
            if data[start : start + 1] == _NULL:
                self._offset += 1
                return ""
            if (end := data.find(0, start)) < 0:
                raise ProtocolError("a message ends inside a string")
        self._offset = end + 1
        return data[start:end].decode("utf-8", "surrogateescape")

    def read_ad_lines(self) -> list[str]:
        """Read an ad as a list of lines."""
        count = self.read_integer()
        if not 0 <= count <= _MAX_AD_LINES:
            raise ProtocolError(f"an ad claims {count} lines")
        lines = []
        for _ in range(count):
            line = self.read_string()
            lines.append(self.read_string() if line == _PRIVATE_MARKER else line)
        self.read_string(), self.read_string()
        return lines

    def read_bytes(self, length: int) -> bytes:
        if not 0 <= length <= len(self.data) - self._offset:
            raise ProtocolError(f"a message lacks the {length} bytes that should come next")
        self._offset += length
        return self.data[self._offset - length : self._offset]

    def read_remaining(self) -> bytes:
        """Read all unconsumed bytes."""
        start, self._offset = self._offset, len(self.data)
        return self.data[start:]
