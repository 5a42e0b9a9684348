"""ECDH key exchange and key derivation."""

from base64 import b64decode, b64encode

from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from pyschedd_protocol.native import ProtocolError

KEY_BYTES = 32


def derive_key(secret: bytes, purpose: bytes, salt: bytes = b"htcondor") -> bytes:
    return HKDF(SHA256(), KEY_BYTES, salt, purpose).derive(secret)


class KeyExchange:
    """ECDH on P-256. Send `public_key`, and pass the peer's to `derive_shared_key`."""

    def __init__(self) -> None:
        self._private_key = ec.generate_private_key(ec.SECP256R1())
        point = self._private_key.public_key().public_bytes(Encoding.X962, PublicFormat.UncompressedPoint)
        self.public_key = b64encode(point).decode()

    def derive_shared_key(self, peer_public_key: str) -> bytes:
        try:
            point = ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP256R1(), b64decode(peer_public_key))
        except ValueError:
            raise ProtocolError("the public key is not a point on P-256") from None
        return derive_key(self._private_key.exchange(ec.ECDH(), point), b"keygen")
