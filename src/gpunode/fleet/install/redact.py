"""The masking of the settings' secrets in the output of a host's programs."""

import re
from urllib.parse import quote

from gpunode.formats.addresses import Address
from gpunode.model.settings import Settings
from gpunode.onhost.redact.masking import shown_urls


def without_secrets(text: str, settings: Settings) -> str:
    """Mask the settings' secrets by value, since a program may quote them in a form that `scrub` misses."""
    logins = [value.login for _, value in settings if isinstance(value, Address) and value.login]
    secrets = [login.password or login.user for login in logins]
    secrets += [quote(secret, safe="") for secret in secrets]
    if settings.k3s_token:
        token = settings.k3s_token.get_secret_value()
        secrets += [token, token.rpartition(":")[2]]  # The part after K10<hash>::server: admits a host too.
    text = re.sub(r"(?<=://)[^\s/]*@", "", text)
    text = shown_urls(text, known=tuple(value for _, value in settings if isinstance(value, Address)))
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = text.replace(secret, "***")
    return text
