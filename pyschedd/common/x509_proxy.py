"""X.509 proxy files: a certificate, its private key, and the certificates that issued it."""

import datetime
import os
import stat

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import NameOID

from pyschedd.common.errors import PyscheddError
from pyschedd.common.privileges import open_file
from pyschedd_protocol.ad_frame import Cell

_MAX_FILE_BYTES = 1 << 20
_PROXY_CERT_INFO = "1.3.6.1.5.5.7.1.14"  # the extension that marks a proxy, in RFC 3820
_INHERIT_ALL_POLICY = bytes.fromhex("300c300a06082b06010505071501")
_VERSION_END = 11  # in a request: two sequence headers, and the integer
_CLOCK_SKEW = datetime.timedelta(minutes=5)
# OpenSSL's names, where they differ from those of RFC 4514
_NAME_BY_OID = {"1.2.840.113549.1.9.1": "emailAddress", "2.5.4.5": "serialNumber", "2.5.4.9": "street"}


class ProxyError(PyscheddError):
    """A proxy file is unreadable or invalid. The message never quotes the file's contents."""


class X509Proxy:
    """The proxy in the file at `path`. No signature is verified."""

    def __init__(self, path: str) -> None:
        try:
            with open(open_file(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), "rb") as file:
                data = file.read(_MAX_FILE_BYTES) if stat.S_ISREG(os.fstat(file.fileno()).st_mode) else b""
            self._chain = x509.load_pem_x509_certificates(data)
            self._key = serialization.load_pem_private_key(data, None, unsafe_skip_rsa_key_validation=True)
            self._identities = [each for each in self._chain if _get_proxy_extension(each) is None]
            self.attributes = self._build_attributes()
        except OSError as error:
            raise ProxyError(f"unable to read proxy file {path}: {error.strerror}") from None
        except ValueError, TypeError, UnsupportedAlgorithm, x509.DuplicateExtension, x509.InvalidVersion:
            cause = "it needs a certificate and an unencrypted private key, in PEM format"
            raise ProxyError(f"unable to read proxy file {path}: {cause}") from None

    @property
    def expiration_time(self) -> int:
        return int(min(certificate.not_valid_after_utc for certificate in self._chain).timestamp())

    def _build_attributes(self) -> dict[str, Cell]:
        subject = self._identities[0].subject if self._identities else ()
        addresses = (address for certificate in self._chain for address in _list_email_addresses(certificate))
        return {
            "x509UserProxyExpiration": self.expiration_time,
            "x509userproxysubject": "".join(map(_format_name_attribute, subject)) or None,
            "x509UserProxyEmail": next(addresses, None),
        }

    def sign_request(self, request: bytes, expiration_time: int) -> bytes:
        """Delegate to the key in the DER `request`, until `expiration_time` if that is not 0.

        Return the new proxy certificate and its chain, in DER.
        """
        if not isinstance(self._key, rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey):
            raise ProxyError("only a proxy with an RSA or elliptic-curve key can be delegated")
        issuer, serial_number = self._chain[0], x509.random_serial_number() >> 96
        common_name = x509.RelativeDistinguishedName(
            [x509.NameAttribute(NameOID.COMMON_NAME, str(serial_number))]
        )
        end_time = min(expiration_time or self.expiration_time, self.expiration_time)
        # An older starter's request has version 2, which no standard defines. Only its public key is used.
        request = request[:_VERSION_END].replace(b"\2\1\2", b"\2\1\0") + request[_VERSION_END:]
        try:
            builder = x509.CertificateBuilder(
                issuer.subject,
                x509.Name([*issuer.subject.rdns, common_name]),
                x509.load_der_x509_csr(request).public_key(),
                serial_number,
                datetime.datetime.now(datetime.UTC) - _CLOCK_SKEW,
                datetime.datetime.fromtimestamp(end_time, datetime.UTC),
            )
        except (ValueError, OverflowError, UnsupportedAlgorithm, x509.InvalidVersion) as error:
            raise ProxyError(f"the request to delegate the proxy is invalid: {error}") from None
        extension = x509.UnrecognizedExtension(x509.ObjectIdentifier(_PROXY_CERT_INFO), _INHERIT_ALL_POLICY)
        certificate = builder.add_extension(extension, critical=True).sign(self._key, hashes.SHA256())
        return b"".join(each.public_bytes(serialization.Encoding.DER) for each in (certificate, *self._chain))


def _get_proxy_extension(certificate: x509.Certificate) -> object:
    return next((each for each in certificate.extensions if each.oid.dotted_string == _PROXY_CERT_INFO), None)


def _format_name_attribute(attribute: x509.NameAttribute[str | bytes]) -> str:
    """Format `attribute` as OpenSSL does, with an escape for each byte that is not printable ASCII."""
    data = attribute.value.encode() if isinstance(attribute.value, str) else attribute.value
    text = "".join(chr(byte) if 32 <= byte < 127 else f"\\x{byte:02X}" for byte in data)
    return f"/{_NAME_BY_OID.get(attribute.oid.dotted_string, attribute.rfc4514_attribute_name)}={text}"


def _list_email_addresses(certificate: x509.Certificate) -> list[str]:
    return [
        address
        for extension in certificate.extensions
        if isinstance(extension.value, x509.SubjectAlternativeName)
        for address in extension.value.get_values_for_type(x509.RFC822Name)
        if address.isprintable()
    ]
