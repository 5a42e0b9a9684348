import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyschedd.classad.wire import ad_to_lines, parse_ad_lines, parse_literal_lines
from pyschedd.common.errors import UsageError
from pyschedd.network.addresses import Address
from pyschedd_protocol.cedar.key_exchange import KeyExchange
from pyschedd_protocol.cedar.packets import PacketCodec
from pyschedd_protocol.cedar.serialization import LENGTH_PREFIXED_ENCODING, PLAINTEXT_ENCODING, Message
from pyschedd_protocol.cedar.tokens import Token
from pyschedd_protocol.native import ProtocolError

quick_settings = settings(derandomize=True, deadline=None, database=None, max_examples=100)
KEY = bytes(range(32))


def encode_integer(value):
    return value.to_bytes(8, signed=True)


ENCODING_CASES = [
    ((1,), b"\x01\0\0\0\x08" + b"\0\0\0\0\0\0\0\x01"),
    ((-1, 60010), b"\x01\0\0\0\x10" + b"\xff" * 8 + b"\0\0\0\0\0\0\xea\x6a"),
    (("",), b"\x01\0\0\0\x01\0"),
    (("é", "\udcff"), b"\x01\0\0\0\x05\xc3\xa9\0\xff\0"),
    ((0.0,), b"\x01\0\0\0\x10" + bytes(16)),
    (([],), b"\x01\0\0\0\x0a" + bytes(10)),
    (
        (7, ["A = 1", 'B = "x"']),
        b"\x01\0\0\0\x20" + encode_integer(7) + encode_integer(2) + b'A = 1\0B = "x"\0\0\0',
    ),
]


def read_same_types(values, message):
    readers = {
        int: message.read_integer,
        str: message.read_string,
        float: message.read_real,
        list: message.read_ad_lines,
    }
    decoded_values = tuple(readers[type(value)]() for value in values)
    assert message.is_finished
    return decoded_values


def make_codec_pair(is_encrypted):
    codecs = PacketCodec(1 << 22), PacketCodec(1 << 22)
    codecs[1].feed(codecs[0].encode_message(b"hello"))
    codecs[1].read_message()
    for codec in codecs:
        codec.enable_encryption(KEY) if is_encrypted else codec.disable_encryption()
    return codecs


@pytest.mark.parametrize(("values", "data"), ENCODING_CASES)
def test_messages_encode_to_the_expected_bytes(values, data):
    codec = PacketCodec(100)
    assert codec.encode_message(PLAINTEXT_ENCODING.encode_values(*values)) == data
    for byte in data[:-1]:
        codec.feed(bytes([byte]))
        assert codec.read_message() is None
    codec.feed(data[-1:] + data + b"raw")
    assert [read_same_types(values, codec.read_message()) for _ in range(2)] == [values, values]
    assert codec.read_raw(10) == b"raw"


def test_strings_on_an_encrypted_stream_are_length_prefixed():
    assert (
        LENGTH_PREFIXED_ENCODING.encode_values("ab", None)
        == encode_integer(3) + b"ab\0" + encode_integer(1) + b"\xad"
    )
    for encoding in (PLAINTEXT_ENCODING, LENGTH_PREFIXED_ENCODING):
        assert read_same_types(
            ("", 5), Message(encoding.encode_values(None, 5), encoding.is_length_prefixed)
        ) == ("", 5)


def test_a_real_keeps_nine_digits():
    assert PLAINTEXT_ENCODING.encode_values(10.0) == encode_integer(1342177279) + encode_integer(4)
    assert Message(PLAINTEXT_ENCODING.encode_values(-1e300), False).read_real() == pytest.approx(
        -1e300, rel=1e-9
    )


def test_a_nul_does_not_end_a_string():
    assert read_same_types(("", 0), Message(PLAINTEXT_ENCODING.encode_values("a\0b", 5), False)) == (
        "a\ufffdb",
        5,
    )


def test_the_private_attribute_marker_is_skipped():
    assert Message(
        PLAINTEXT_ENCODING.encode_values(2, "A = 1", "ZKM", "B = 2", "", ""), False
    ).read_ad_lines() == ["A = 1", "B = 2"]


texts = st.text(st.characters(codec="utf-8", exclude_characters="\0"))
values = st.integers(-(2**63), 2**63 - 1) | texts | st.lists(texts.map("A = {}".format), max_size=4)


@quick_settings
@given(st.lists(st.lists(values, min_size=1, max_size=4), max_size=4), st.booleans(), st.integers(1, 99))
def test_messages_round_trip_with_any_fragmentation(messages, is_encrypted, step):
    sender, receiver = make_codec_pair(is_encrypted)
    data = sender.encode_messages(sender.encoding.encode_values(*message) for message in messages)
    received_messages = []
    for start in range(0, len(data), step):
        receiver.feed(data[start : start + step])
        received_messages += iter(receiver.read_message, None)
    assert [
        list(read_same_types(*values_and_message))
        for values_and_message in zip(messages, received_messages, strict=True)
    ] == messages


@pytest.mark.parametrize("is_encrypted", [False, True])
def test_a_large_message_spans_many_packets(is_encrypted):
    sender, receiver = make_codec_pair(is_encrypted)
    body = bytes(range(256)) * 8192
    receiver.feed(sender.encode_message(body, is_last=False) + sender.encode_message(b"end"))
    assert receiver.read_message().read_remaining() == body + b"end"


@quick_settings
@given(
    st.binary(max_size=40),
    st.booleans(),
    st.sampled_from(["read_integer", "read_string", "read_real", "read_ad_lines", "read_byte"]),
)
def test_arbitrary_bytes_decode_or_raise_protocol_error(data, is_counted, reader):
    message = Message(data, is_counted)
    with pytest.raises(ProtocolError):
        for _ in range(len(data) + 1):
            getattr(message, reader)()


@pytest.mark.parametrize(
    "data",
    [b"GET / HTTP/1.1", b"\x01\0\0\0\0", b"\x01\0\x10\0\x01", b"\x01\0\0\0\x65", b"\0\0\0\0\x01x" * 101],
)
def test_invalid_and_oversized_packets_are_rejected_before_they_are_complete(data):
    codec = PacketCodec(100)
    codec.feed(data)
    with pytest.raises(ProtocolError):
        codec.read_message()


def test_any_altered_bit_is_detected():
    for position in range(5 + 16 + 6 + 16):
        sender, receiver = make_codec_pair(is_encrypted=True)
        packet = bytearray(sender.encode_message(b"secret"))
        packet[position] ^= 1
        receiver.feed(bytes(packet) + bytes(1 << 17))
        with pytest.raises(ProtocolError):
            receiver.read_message()


@pytest.mark.parametrize("order", [(0, 1, 1), (0, 2), (1,)])
def test_packets_cannot_be_repeated_or_dropped(order):
    sender, receiver = make_codec_pair(is_encrypted=True)
    packets = [sender.encode_message(b"some words that are long enough") for _ in range(3)]
    receiver.feed(b"".join(packets[index] for index in order))
    for _ in order[1:]:
        assert receiver.read_message()
    with pytest.raises(ProtocolError):
        receiver.read_message()


def test_encryption_authenticates_the_preceding_plaintext():
    sender, receiver = PacketCodec(100), PacketCodec(100)
    receiver.feed(sender.encode_message(b"hello").replace(b"h", b"j"))
    receiver.read_message()
    sender.enable_encryption(KEY), receiver.enable_encryption(KEY)
    receiver.feed(sender.encode_message(b"secret"))
    with pytest.raises(ProtocolError):
        receiver.read_message()


def test_key_exchange():
    one, other = KeyExchange(), KeyExchange()
    assert (
        one.derive_shared_key(other.public_key)
        == other.derive_shared_key(one.public_key)
        != one.derive_shared_key(KeyExchange().public_key)
    )
    for bad in ("", "é", "BAAA", one.public_key[:20] + "AAAA" + one.public_key[24:]):
        with pytest.raises(ProtocolError):
            one.derive_shared_key(bad)


@pytest.mark.parametrize("text", ["", "a.b.c", "e30.W10.", "é.é.é", "e30.e30.e30.e30"])
def test_malformed_tokens_are_rejected(text):
    with pytest.raises(ProtocolError):
        Token.parse(text)


@quick_settings
@given(st.text('ab \\"\n=') | st.integers(-(2**63), 2**63 - 1) | st.booleans() | st.just(b"A + 1"))
def test_cells_round_trip_through_lines(cell):
    assert parse_ad_lines(ad_to_lines({"Name": cell, "Absent": None})) == {"Name": cell}


def test_a_later_line_overrides_and_unauthenticated_ads_allow_only_literals():
    assert parse_ad_lines(["a = 1", "A=2"]) == {"A": 2}
    assert parse_literal_lines(["A = 1", 'B = "x"', "C = true", "D = f(", "E"]) == {
        "A": 1,
        "B": "x",
        "C": True,
    }


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("host", ("host", 0, "")),
        (" host:9618 ", ("host", 9618, "")),
        ("<10.0.0.1:1?noUDP&sock=schedd_1>", ("10.0.0.1", 1, "schedd_1")),
        ("<[::1]:2>", ("::1", 2, "")),
        ("[::1]", ("::1", 0, "")),
    ],
)
def test_addresses_are_parsed(text, parts):
    address = Address(text)
    assert (address.host, address.port, address.shared_port_id) == parts


@pytest.mark.parametrize("text", ["", ":1", "host:", "host:65536", "host:x"])
def test_malformed_addresses_are_rejected(text):
    with pytest.raises(UsageError):
        Address(text)
