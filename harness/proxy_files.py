"""X.509 proxies for tests."""

import datetime
import time
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


def write_proxy(path: str, lifetime_seconds: int = 86400) -> int:
    """Write a self-signed proxy for /DC=org/CN=Ada L to `path`, and return its expiration time."""
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=Ada L,DC=org")
    end_time = int(time.time()) + lifetime_seconds
    validity = (datetime.datetime.fromtimestamp(each, datetime.UTC) for each in (end_time - 10**6, end_time))
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, *validity).sign(
        key, hashes.SHA256()
    )
    pem = serialization.Encoding.PEM
    key_text = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    Path(path).write_bytes(certificate.public_bytes(pem) + key_text)
    return end_time
