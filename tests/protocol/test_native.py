import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyschedd_protocol import native

ENCODED_MESSAGES = [
    ({}, b"\0\0\0\1\x80"),
    ({"op": "stop"}, b"\0\0\0\x09\x81\xa2op\xa4stop"),
    ({"f": "\udcff", "e": b"1+"}, b"\0\0\0\x0b\x82\xa1f\xa1\xff\xa1e\xc4\x021+"),
]


@pytest.mark.parametrize(("message", "data"), ENCODED_MESSAGES)
def test_message_is_encoded_and_decoded(message, data):
    assert native.encode(message) == data
    decoder = native.Decoder()
    for byte in data:
        assert decoder.read_message() is None
        decoder.feed(bytes([byte]))
    decoder.feed(data + b"\0")
    assert [decoder.read_message() for _ in range(3)] == [message, message, None]


@pytest.mark.parametrize("data", [b"\xff\xff\xff\xff", b"\0\0\0\1\x90", b"\0\0\0\1\xc1", b"\0\0\0\0"])
def test_invalid_message_raises_protocol_error(data):
    decoder = native.Decoder()
    decoder.feed(data)
    with pytest.raises(native.ProtocolError):
        decoder.read_message()


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.binary(max_size=40))
def test_arbitrary_bytes_decode_or_raise_protocol_error(body):
    decoder = native.Decoder()
    decoder.feed(len(body).to_bytes(4) + body)
    try:
        assert isinstance(decoder.read_message(), dict)
    except native.ProtocolError as error:
        assert "message" in str(error)
