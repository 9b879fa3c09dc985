"""The host that a watch runs on, and the settings for it."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pyinfra.api import Host
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from gpunode.errors import BadFileError, SettingsError
from gpunode.fleet.live_target import open_session
from gpunode.fleet.session import Session, settings_from
from gpunode.formats import limits, templates, yaml
from gpunode.model.settings import PREFIX, Settings
from gpunode.transport.nsenter import ENTER_HOST


def read_settings(files: Sequence[Path]) -> Settings:
    """Return the settings in these YAML or JSON files. A later file's key wins."""
    settings = settings_from({key: value for file in files for key, value in _mapping_in(file).items()})
    if settings.plan:
        raise SettingsError("gpu_plan cannot be used with `gpunode watch`")
    return settings


def _mapping_in(file: Path) -> dict[str, Any]:
    try:
        with file.open("rb") as stream:
            text = stream.read(limits.MAX_YAML_BYTES + 1).decode("utf-8", "surrogateescape")
        # This holds the file to the limits, and quotes none of it, but gives every value as a string.
        keys = yaml.parse_mapping(text, unique_keys=True)
        mapping = dict(YAML(typ="safe", pure=True).load(text)) if keys else {}
    except OSError as error:
        raise SettingsError(f"{file} cannot be read: {error.strerror}") from None
    except BadFileError as error:
        raise SettingsError(str(error.at(str(file)))) from None
    except (YAMLError, ValueError, TypeError):
        raise SettingsError(f"{file} is not one YAML document of plain values") from None
    if others := [key for key in keys if not key.lower().startswith(PREFIX)]:
        raise SettingsError(f"{file} has the key {others[0]}, but every setting begins with {PREFIX}")
    return mapping


class OwnHost:
    def __init__(self, name: str, local: Host, files: Sequence[Path], is_in_a_pod: bool) -> None:
        """`local` is pyinfra's `@local`, connected."""
        self.name, self._local, self._files = name, local, files
        self._shell = shlex.join([*ENTER_HOST, "sh"] if is_in_a_pod else ["sh"])

    def settings(self) -> Settings:
        """Read the settings. A kubelet changes their files under a running pod."""
        templates.environment.cache_clear()  # Jinja2 would not see a new file that replaces one of ours.
        return read_settings(self._files)

    def session(self, settings: Settings) -> Session:
        """Return a session that asks no cluster."""
        session = open_session(self._local, settings, {"_shell_executable": self._shell})
        session.reader.name, session.node_cache = self.name, None
        return session
