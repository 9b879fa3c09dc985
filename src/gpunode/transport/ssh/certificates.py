"""A host's certificate, which paramiko receives but does not check."""

import base64
import time
from collections.abc import Collection

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.serialization import SSHCertificate, SSHCertificateType
from paramiko import Message, SSHException
from paramiko.pkey import PublicBlob

from gpunode.transport.ssh.known_hosts import Key

SUFFIX = "-cert-v01@openssh.com"


class Certificate:
    def __init__(self, blob: PublicBlob) -> None:
        self.key = Key(blob.key_type, base64.b64encode(blob.key_blob).decode())
        try:
            parsed = serialization.load_ssh_public_identity(str(self.key).encode())
            assert isinstance(parsed, SSHCertificate)
            parsed.verify_cert_signature()
            signer = parsed.signature_key().public_bytes(
                serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
            )
        except (ValueError, InvalidSignature, UnsupportedAlgorithm):
            raise SSHException("The host's certificate is damaged, or its signature is wrong") from None
        self._parsed, self.authority = parsed, Key(*signer.decode().split())
        # The signature is the field after the authority's key, and starts with its algorithm.
        signature = Message(blob.key_blob.rpartition(base64.b64decode(self.authority.text))[2])
        self._algorithm = Message(signature.get_binary()).get_text()

    def objection(self, name: str, algorithms: Collection[str]) -> str | None:
        """Why it does not vouch for `name`, even if its authority is trusted."""
        parsed = self._parsed
        if parsed.type is not SSHCertificateType.HOST or parsed.critical_options:
            return "is not a plain host certificate"
        if not parsed.valid_after <= time.time() < parsed.valid_before:
            return "has expired, or is not valid yet"
        if parsed.valid_principals and name.encode() not in parsed.valid_principals:
            return f"is not for the name {name}"
        if self._algorithm not in algorithms:
            return f"is signed with {self._algorithm}, which CASignatureAlgorithms forbids"
        return None
