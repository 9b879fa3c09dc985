"""Certificates with as few extensions as a test likes."""

import base64
import ssl
from datetime import datetime, timedelta, timezone
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

AUTHORITY = x509.BasicConstraints(ca=True, path_length=None)
# Unlike 127.0.0.1, the second is not exempt from a proxy, and it still leads only to this machine.
ADDRESSES = [x509.IPAddress(ip_address(address)) for address in ("127.0.0.1", "0.0.0.0")]
HERE = x509.SubjectAlternativeName([*ADDRESSES, x509.DNSName("api.invalid")])


class Certificate:
    def __init__(self, name, *extensions, issuer=None, key=None, days=1):
        self.key = key or ec.generate_private_key(ec.SECP256R1())
        self.name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
        issuer, now = issuer or self, datetime.now(timezone.utc)
        times = now - timedelta(days=9), now + timedelta(days=days)
        builder = x509.CertificateBuilder(
            issuer.name, self.name, self.key.public_key(), x509.random_serial_number(), *times
        )
        for extension in extensions:
            builder = builder.add_extension(extension, critical=False)
        self.pem = builder.sign(issuer.key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
        self.key_pem = self.key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )

    def serving(self, directory, *chain):
        """The TLS settings of a server that shows this certificate."""
        file = directory / "serving.pem"
        file.write_bytes(b"".join([self.key_pem, self.pem, *(link.pem for link in chain)]))
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.set_ciphers("DEFAULT:@SECLEVEL=0")
        tls.load_cert_chain(file)
        return tls


def encoded(pem):
    return base64.b64encode(pem).decode()
