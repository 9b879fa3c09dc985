"""What is wanted: the `gpu_` keys of pyinfra's host data."""

import difflib
import re
from collections.abc import Iterable, Mapping
from os import PathLike
from typing import Annotated, Any, Literal, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    SecretStr,
    ValidationError,
    ValidationInfo,
)

from gpunode.errors import SettingsError
from gpunode.formats import addresses, card_names, releases, run_id, toml, typed
from gpunode.formats.addresses import Address, Login
from gpunode.kube import pod_settings
from gpunode.kube.nodes import NODE_KEY
from gpunode.model.containerd_keys.given import checked_containerd_values
from gpunode.model.containerd_keys.keys import DEFAULT_NAME
from gpunode.model.toolkit_keys import checked_toolkit_values

PREFIX = "gpu_"
ALL = "all"
WITH_SECRETS = ("gpu_k3s_token", "gpu_containerd_config")  # No message quotes these.
WEEK_SECONDS = 7 * 24 * 3600
MOST_REPLICAS = 1000  # Far beyond any use; it catches a typing mistake.


def _listed(choices: Iterable[str] = ()) -> BeforeValidator:
    def read(value: Any) -> Any:
        names = typed.names(value)
        if not isinstance(names, tuple):
            return names
        dashed = (str(name).lower().replace("_", "-") for name in names)
        return tuple(dict.fromkeys(typed.one_of(name, choices) for name in dashed))

    return BeforeValidator(read)


def _spelled(choices: Iterable[str]) -> BeforeValidator:
    return BeforeValidator(lambda value: typed.one_of(value, choices))


def _not_a_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a whole number")
    return value


def _wave_size(value: Any) -> int | str:
    size = re.fullmatch(r"\s*([0-9]{1,9})\s*(%?)\s*", str(value))
    if not size or int(size[1]) < 1 or (size[2] and int(size[1]) > 100):
        raise ValueError(
            f"should be a number of hosts from 1, or a percentage from 1% to 100%, not {value!r}"
        )
    return f"{int(size[1])}%" if size[2] else int(size[1])


def _text(value: Any, field: ValidationInfo) -> Any:
    if isinstance(value, dict) or (isinstance(value, str) and re.search(r"[\r\n]|: ", value)):
        raise ValueError("should be a name, not a file's contents")  # Not shown: they hold credentials.
    typed.refuse_number(value, f"{PREFIX}{field.field_name}={{}}")
    return str(value) if isinstance(value, PathLike) else value


def _token(value: Any) -> SecretStr:
    """Validate a k3s token. It may come straight from k3s's own file, with a newline."""
    typed.refuse_number(value, f"{PREFIX}k3s_token={{}}")
    text = value.get_secret_value() if isinstance(value, SecretStr) else value
    if not isinstance(text, str) or not re.fullmatch(r"[!-~]+", text.strip()):
        raise ValueError("should be one word of printable ASCII")
    return SecretStr(text.strip())


def _k3s_server(value: Any) -> Address:
    address = addresses.url(value, ("https",))
    if address.login or address.count("/") > 2:
        raise ValueError("should be https://HOST:6443, with no path; the secret goes in gpu_k3s_token")
    return address


def _hosts(value: Any) -> tuple[str, ...]:
    names = typed.names(value)
    if not isinstance(names, tuple) or not all(re.fullmatch(r"[\w.*:-]+(/\d+)?", name) for name in names):
        raise ValueError("should be a list of hosts, domains and networks")
    return names


def _mig(value: Any) -> str:
    from gpunode.formats import mig_setting  # Only a run with this setting needs it.

    return mig_setting.checked(value)


def _templates(value: Any) -> str:
    from gpunode.formats import own_templates  # Only a run with this setting needs it.

    return own_templates.checked_folder(value)


# For every setting that is free text, such as a version.
Name = Annotated[Annotated[str, Field(min_length=1)] | None, BeforeValidator(_text)]
Listed = _listed()
Seconds = Annotated[int, Field(ge=1, le=WEEK_SECONDS), BeforeValidator(_not_a_boolean)]
Replicas = Annotated[int, Field(ge=1, le=MOST_REPLICAS)]
Runtime = Literal["k3s", "rke2", "containerd", "docker", "crio", "podman", "k0s", "microk8s", "kind"]
Strategy = Literal["envvar", "volume-mounts", "cdi-annotations", "cdi-cri"]
DeviceNodes = Literal["auto", "symlink", "node"]
Modules = Literal["auto", "open", "proprietary"]
DriverSource = Literal["auto", "distribution", "nvidia"]
Installable = Literal["containerd", "docker", "k3s"]
K3sRole = Literal["server", "first-server", "agent"]
RepositoryUrl = Annotated[Address | None, PlainValidator(addresses.repository)]
Source = Annotated[Address | None, PlainValidator(addresses.url_or_path)]
Fingerprints = Annotated[tuple[str, ...], PlainValidator(releases.fingerprints)]


class Settings(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", alias_generator=lambda name: PREFIX + name, hide_input_in_errors=True
    )

    runtimes: Annotated[tuple[Runtime, ...] | None, _listed(get_args(Runtime))] = None
    default_runtime: Annotated[bool | None, BeforeValidator(typed.boolean)] = None
    device_list_strategy: Annotated[tuple[Strategy, ...], _listed(get_args(Strategy))] = ()
    time_slicing: Annotated[Replicas | None, BeforeValidator(_not_a_boolean)] = None
    mig: Annotated[str | None, PlainValidator(_mig)] = None
    toolkit_config: Annotated[dict[toml.Key, Any], BeforeValidator(checked_toolkit_values)] = {}
    containerd_config: Annotated[
        dict[toml.Key, Any], BeforeValidator(checked_containerd_values), Field(repr=False)
    ] = {}
    templates: Annotated[str | None, PlainValidator(_templates)] = None
    device_nodes: Annotated[DeviceNodes, _spelled(get_args(DeviceNodes))] = "auto"
    count: Annotated[Annotated[int, Field(ge=0)] | None, BeforeValidator(_not_a_boolean)] = None
    allow: Annotated[tuple[Literal["disrupt", "reboot", "packages"], ...], Listed] = ()
    wave_size: Annotated[int | str | None, BeforeValidator(_wave_size)] = None
    wave_pause: Annotated[int, Field(ge=0, le=WEEK_SECONDS), BeforeValidator(_not_a_boolean)] = 0
    kubeconfig: Name = None
    kube_context: Name = None
    pod_image: Annotated[str | None, PlainValidator(pod_settings.image)] = None
    pod_namespace: Annotated[str | None, PlainValidator(pod_settings.name)] = None
    pod_runtime_class: Annotated[str | None, PlainValidator(pod_settings.name)] = None
    drain: Annotated[bool, BeforeValidator(typed.boolean)] = True
    drain_timeout: Seconds = 300
    revert: Annotated[str, PlainValidator(run_id.to_revert)] = "last"
    plan: Annotated[Name, Field(repr=False)] = None
    only: Annotated[tuple[str, ...], Listed] = (ALL,)
    skip: Annotated[tuple[str, ...], Listed] = ()
    fix: Annotated[tuple[str, ...], Listed] = ()

    image_gpus: Annotated[tuple[str, ...], PlainValidator(card_names.checked)] = ()
    driver_version: Annotated[str | None, PlainValidator(releases.driver)] = None
    driver_modules: Annotated[Modules, _spelled(get_args(Modules))] = "auto"
    driver_source: Annotated[DriverSource, _spelled(get_args(DriverSource))] = "auto"
    driver_repo: RepositoryUrl = None
    driver_repo_key: Source = None
    driver_repo_fingerprint: Fingerprints = ()
    epel_repo: RepositoryUrl = None
    epel_repo_key: Source = None
    epel_repo_fingerprint: Fingerprints = ()
    toolkit_version: Annotated[str | None, PlainValidator(releases.toolkit)] = None
    toolkit_repo: RepositoryUrl = None
    toolkit_repo_key: Source = None
    toolkit_repo_fingerprint: Fingerprints = ()
    install_runtime: Annotated[Installable | None, _spelled(get_args(Installable))] = None
    runtime_version: Annotated[str | None, PlainValidator(releases.runtime)] = None
    runtime_repo: RepositoryUrl = None
    runtime_repo_key: Source = None
    runtime_repo_fingerprint: Fingerprints = ()
    k3s_role: Annotated[K3sRole | None, _spelled(get_args(K3sRole))] = None
    k3s_server: Annotated[Address | None, PlainValidator(_k3s_server)] = None
    k3s_token: Annotated[SecretStr | None, PlainValidator(_token)] = None
    k3s_source: Source = None
    k3s_sha256: Annotated[str | None, PlainValidator(releases.sha256)] = None
    k3s_images: Annotated[bool, BeforeValidator(typed.boolean)] = False
    proxy: Annotated[Address | None, PlainValidator(addresses.url)] = None
    no_proxy: Annotated[tuple[str, ...], PlainValidator(_hosts)] = ()
    reboot_timeout: Seconds = 900
    package_lock_timeout: Seconds = 600

    def login_for(self, url: str) -> Login | None:
        """Return the login of the closest address that `url` lies under."""
        given = [value for _, value in self if isinstance(value, Address) and value is not self.proxy]
        above = [address for address in given if address.login and f"{url}/".startswith(f"{address}/")]
        return max(above, key=len).login if above else None

    def fixes(self, rule: str) -> bool:
        return rule not in self.skip and (ALL in self.only or rule in self.only)

    def wave_limit(self, fleet: int, proven_waves: int) -> int:
        """Return how many hosts may change at once. By default it doubles per wave, up to a tenth of all."""
        if isinstance(self.wave_size, str):
            return max(1, fleet * int(self.wave_size.removesuffix("%")) // 100)
        return self.wave_size or max(1, min(1 << proven_waves, fleet // 10))


KEYS = tuple(PREFIX + name for name in Settings.model_fields)


def _suggestion(word: str, choices: Iterable[str], prefix: str = "") -> str:
    """Return a hint that names the closest choice, if any is close. The shared prefix does not count."""
    names = [choice.removeprefix(prefix) for choice in choices]
    close = difflib.get_close_matches(word[len(prefix) :], names, n=1, cutoff=0.8)
    return f"; did you mean {prefix}{close[0]}?" if close else ""


def parse_settings(data: Mapping[str, Any], rule_ids: Iterable[str]) -> Settings:
    """Validate the `gpu_` keys of host data. Other keys are pyinfra's or other deploys'; None is unset."""
    ours: dict[Any, Any] = {
        key: value
        for key, value in data.items()
        if str(key).lower().replace("-", "_").startswith(PREFIX) and value is not None
    }
    for key in ours:
        if key not in KEYS:
            raise SettingsError(f"unknown setting {key}{_suggestion(key.lower(), KEYS, PREFIX)}")
        if key not in WITH_SECRETS and re.search(r"\bK10[0-9a-f]*::", repr(ours[key])):
            raise SettingsError(f"{key} holds a k3s token. Put the token in gpu_k3s_token instead")
    try:
        settings = Settings.model_validate(ours)
    except ValidationError as error:
        quoted = {key: value for key, value in ours.items() if key not in WITH_SECRETS}
        problems = (_discreet(_explain(problem), quoted.get(problem["loc"][0])) for problem in error.errors())
        raise SettingsError("; ".join(problems)) from None
    if settings.kube_context and not settings.kubeconfig and NODE_KEY not in data:
        raise SettingsError(
            "gpu_kube_context needs gpu_kubeconfig. Set that too, because it is never read from the "
            "environment"
        )
    if settings.default_runtime and DEFAULT_NAME in settings.containerd_config:
        raise SettingsError(
            "gpu_containerd_config and gpu_default_runtime=true both set the default runtime. Remove one "
            "of them"
        )
    if clash := _clash_in_runtime(settings):
        raise SettingsError(clash)
    known = list(rule_ids)
    named = {"gpu_only": set(settings.only) - {ALL}, "gpu_skip": settings.skip, "gpu_fix": settings.fix}
    for key, rules in named.items():
        for rule in rules:
            if rule not in known:
                shown = "(not shown)" if "@" in repr(ours[key]) else rule
                raise SettingsError(f"{key}: unknown rule {shown}{_suggestion(rule, known)}")
    return settings


def _clash_in_runtime(settings: Settings) -> str | None:
    """Return how the engine's settings conflict. A group's k3s settings may reach hosts that install none."""
    wanted = settings.install_runtime
    if wanted and settings.runtimes and wanted not in settings.runtimes and "kind" not in settings.runtimes:
        return (
            f"gpu_install_runtime={wanted} would install an engine without GPU access, because gpu_runtimes "
            f"leaves it out. Add {wanted} to gpu_runtimes"
        )
    if wanted in ("containerd", "docker"):
        if "+" in (settings.runtime_version or ""):
            return f"gpu_runtime_version is a release of k3s, but gpu_install_runtime is {wanted}"
        if settings.k3s_server or settings.k3s_role:
            return f"gpu_k3s_server and gpu_k3s_role need gpu_install_runtime=k3s, not {wanted}"
    if wanted != "k3s":
        return None
    if settings.k3s_role == "agent" and not settings.k3s_server:
        return "gpu_k3s_role=agent needs gpu_k3s_server, the server to join"
    if settings.k3s_role == "first-server" and settings.k3s_server:
        return (
            "gpu_k3s_role=first-server starts a new cluster, so it cannot join one. Unset gpu_k3s_server "
            "for that host"
        )
    if settings.k3s_server and not settings.k3s_token:
        return (
            "gpu_k3s_server needs gpu_k3s_token. Copy the token from /var/lib/rancher/k3s/server/token on "
            "that server"
        )
    return None


def _discreet(message: str, value: Any) -> str:
    """Cut a value with an @ from the message: a URL with a password may have gone to the wrong key."""
    return message.partition(", not ")[0] if "@" in repr(value) else message


def _explain(problem: Any) -> str:
    key, message = problem["loc"][0], problem["msg"]
    if problem["type"] == "value_error":
        return f"{key}: {message.removeprefix('Value error, ')}"
    wanted = message.removeprefix("Input ").replace("a valid tuple", "a list of names")
    if problem["type"] in ("bool_parsing", "bool_type"):
        wanted = "should be true or false"
    return f"{key} {wanted}, not {problem['input']!r}"
