"""The controller's side of TLS to switches."""

import ssl
from pathlib import Path

from flowhelm.core.errors import InputError

File = str | Path | None


def server_context(key: File, certificate: File, authority: File, ciphers: str | None = None) -> ssl.SSLContext:
    """With an authority, only switches whose certificates it signed get in."""
    if not (key and certificate):
        raise InputError("TLS needs both --ctl-privkey and --ctl-cert")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        source = f"the key {key} with the certificate {certificate}"
        context.load_cert_chain(certificate, key, password="")  # Never a prompt.
        if authority:
            source = f"the authority's certificate {authority}"
            context.load_verify_locations(authority)
            context.verify_mode = ssl.CERT_REQUIRED
        if ciphers:
            source = f"the ciphers {ciphers}"
            context.set_ciphers(ciphers)
    except ssl.SSLError as error:
        cause = (getattr(error, "reason", None) or "not in a form that OpenSSL reads").lower().replace("_", " ")
        raise InputError(f"cannot use {source}: {cause}") from None
    except OSError as error:
        raise InputError(f"cannot use {source}: {error.strerror}") from None
    return context
