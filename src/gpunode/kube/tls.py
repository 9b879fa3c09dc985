"""TLS settings that trust what kubectl trusts. Python's defaults are stricter in places, laxer in others."""

import os
import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from gpunode.kube.credentials import Keys
from gpunode.kube.kubeconfig import Context
from gpunode.kube.nodes import ClusterError

# Level 1 admits RSA keys of 1024 bits, as Go does. In OpenSSL 3 it still refuses SHA-1.
_CIPHERS = "ECDHE+AESGCM:ECDHE+CHACHA20:ECDHE+AES:@SECLEVEL=1"
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[\w\s+/=]+-----END CERTIFICATE-----")
_MOST_TRIED_ALONE = 4


def tls_contexts(context: Context, keys: Keys) -> list[ssl.SSLContext]:
    """Return the settings to try in turn, until one trusts the server.

    Of several authorities with one name, as during a rotation, OpenSSL tries the first and Go tries all.
    So each authority of a short list is also tried alone.
    """
    authorities = [found.decode() for found in _CERTIFICATE.findall(keys.authority)]
    whole = _tls_context(context, keys, authorities)
    if keys.authority and not whole.cert_store_stats()["x509"]:
        raise ClusterError(f"the certificate authority in the kubeconfig {context.file} is not in PEM format")
    alone = authorities if 1 < len(authorities) <= _MOST_TRIED_ALONE else []
    return [whole, *(_tls_context(context, keys, [authority]) for authority in alone)]


def _tls_context(context: Context, keys: Keys, authorities: list[str]) -> ssl.SSLContext:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.set_ciphers(_CIPHERS)
    # Any listed certificate ends a chain, be it an intermediate or the server's own.
    tls.verify_flags = ssl.VERIFY_X509_TRUSTED_FIRST | ssl.VERIFY_X509_PARTIAL_CHAIN
    tls.hostname_checks_common_name = False
    if context.cluster.get("insecure-skip-tls-verify") is True:
        if keys.authority:
            raise ClusterError(
                f"the kubeconfig {context.file} has both a certificate authority and "
                "`insecure-skip-tls-verify`. Remove one of them"
            )
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    elif not keys.authority:
        tls.load_default_certs()
    for authority in authorities:
        with suppress(ssl.SSLError):  # Go skips a damaged one too.
            tls.load_verify_locations(cadata=authority)
    if keys.certificate:
        try:
            with _as_file(keys.certificate) as certificate, _as_file(keys.key) as key:
                tls.load_cert_chain(certificate, key, password="")  # With none, OpenSSL would prompt.
        except OSError:
            raise ClusterError(
                f"the client certificate and key of the kubeconfig {context.user_file} are not a matching "
                "pair in PEM format, without a passphrase"
            ) from None
    return tls


@contextmanager
def _as_file(data: bytes) -> Iterator[str]:
    """Give the data a path, which `ssl` insists on. It is a pipe, so that no key reaches a disk."""
    reader, writer = os.pipe()
    with open(reader, "rb"):
        with open(writer, "wb", buffering=0) as stream:
            os.set_blocking(writer, False)  # What a pipe cannot hold is no certificate.
            stream.write(data)
        yield f"/dev/fd/{reader}"
