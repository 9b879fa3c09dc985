"""An attempt to run a container, and the lines by which engines and kubelets log one."""

import re
from typing import Any, Dict, Iterator, NamedTuple, Optional

from ..system import service_logs

# The NVIDIA components that an error may name. A pod, an image or a volume may well be called "gpu".
NAMES_NVIDIA = re.compile(
    r'nvidia-(container-(runtime|cli)|ctk|cdi-hook|smi|persistenced)|"nvidia[\w-]*"|/dev/nvidia|libnvidia'
    r"|libcuda|(?i:\bnvml\b)|nvidia\.com/(gpu|mig|claim)|containerd[.-](shim-)?nvidia|capabilities: \[\[.*gpu"
    r"|(runtime handler|runtime name:|runtime specified) nvidia|GPU vendor|/(run|usr/local)/nvidia/"
    r"|nvidia-container-devices|NVIDIA_VISIBLE_DEVICES|not a valid UUID or index"
    r"|error modifying OCI spec|could not apply required modification|error constructing low-level runtime"
    r"|failed to get device handle"
)
# No workload causes these errors, and they stop GPU containers too. The log does not say who wanted a GPU.
ENGINE_ERROR = re.compile(
    r"failed to get sandbox image|failed to start shim|runtimeoptions|error running \w* ?hook"
)
# An error that only mentions one of these words counts only if a rule knows it.
MENTIONS_GPUS = re.compile("nvidia|nvml|nvrm|gpu|cuda|cuinit|cdi", re.IGNORECASE)
# A command that the image lacks is the workload's own mistake, unless the toolkit should have brought it.
_LACKS_OWN_COMMAND = re.compile(
    r'(?:exec: \\*"|executable file `)'
    r'(?!(?:[\w./-]*/)?(?:nvidia-smi|nvidia-c(?:ontainer|tk|di)[\w.-]*|runc|crun)\\*["`])'
)
# Most lines have none of these, and are not parsed.
_OF_INTEREST = re.compile(
    "StartContainer|CreateContainer|RunPodSandbox|Error syncing pod|admission denied|start returned error"
    "|ailed to (re)?start container|Container creation error|Creating container|Started container"
)
_SANDBOX = re.compile(
    r'RunPodSandbox for (?:&PodSandboxMetadata\{)?[Nn]ame:"?([\w.-]+).*?amespace:"?([\w.-]+)'
)
_CREATE = re.compile(r'CreateContainer within sandbox "(\w+)" for .*?[Nn]ame:"?([\w.-]+)')
_START = re.compile(r'StartContainer for "(\w+)" (failed|returns successfully)')
_NEW_ID = re.compile(r'returns (?:sandbox|container) id "(\w+)"')
_KUBELET = re.compile(
    r'failed to "\w+" for "([^"]*)" with (CreatePodSandbox|CreateContainer|RunContainer)Error: '
    r'("(?:[^"\\]|\\.)*")'
)
_DOCKER = re.compile(r"Handler for POST \S*/containers/([\w.-]+)/(?:re)?start returned error: (.*)")


class Attempt(NamedTuple):
    time: float
    name: str  # NAMESPACE/POD for a sandbox, NAMESPACE/POD/CONTAINER, or docker/NAME.
    error: str = ""  # Empty if it succeeded.
    place: str = ""  # Where the error can be read.
    ran: bool = False  # It started, and this is how it ended.
    # Known only of a container that the engine still has.
    asked_for_gpus: Optional[bool] = None
    handler: Optional[str] = None
    has_driver_files: bool = False  # The engine itself mounted them, as it does for a CDI device.

    @property
    def may_be_about_gpus(self) -> bool:
        if self.ran or _LACKS_OWN_COMMAND.search(self.error):
            return self.ran and bool(self.error)
        is_hinted = MENTIONS_GPUS.search(self.error) or (self.error and self.asked_for_gpus)
        return self.is_about_gpus or bool(is_hinted)

    @property
    def is_about_gpus(self) -> bool:
        """Whether the start plainly failed over GPUs. A program that did start can fail for any reason."""
        return not self.ran and bool(NAMES_NVIDIA.search(self.error) or ENGINE_ERROR.search(self.error))


def in_log(log: service_logs.Log) -> Iterator[Attempt]:
    """Yield the container starts that a log records, failed or not."""
    names: Dict[str, str] = {}  # By the id of a sandbox, a container or a request.
    for logged, line in log.lines:
        if not _OF_INTEREST.search(line):
            continue
        entry = service_logs.fields(line)
        when = logged or service_logs.time_of(entry)
        message, error = str(entry.get("msg", "")), str(entry.get("error") or entry.get("err") or "")
        outcomes = {
            **_of_containerd(message, error, names),
            **_of_kubelet(message, error, entry),
            **_of_crio(message, entry, names),
            **_of_docker(message, error, entry),
        }
        for name, outcome in outcomes.items():
            if when:
                yield Attempt(when, name, outcome, log.place)


def _of_containerd(message: str, error: str, names: Dict[str, str]) -> Dict[str, str]:
    sandbox, create, start = _SANDBOX.match(message), _CREATE.match(message), _START.match(message)
    if start:
        return {names.get(start.group(1), start.group(1)[:12]): error}
    if sandbox:
        name = "{1}/{0}".format(*sandbox.groups())
    elif create:
        name = f"{names.get(create.group(1), create.group(1)[:12])}/{create.group(2)}"
    else:
        return {}
    made = _NEW_ID.search(message)
    if made:
        names[made.group(1)] = name
    return {name: error} if error or (made and sandbox) else {}


def _of_kubelet(message: str, error: str, entry: Dict[str, Any]) -> Dict[str, str]:
    pod = entry.get("pod")
    pod = f"{pod.get('namespace')}/{pod.get('name')}" if isinstance(pod, dict) else str(pod)
    if message == "Pod admission denied" and entry.get("reason") == "UnexpectedAdmissionError":
        return {pod: str(entry.get("message", ""))}
    failures = _KUBELET.findall(error) if message.startswith("Error syncing pod") else []
    errors = {}
    for name, step, text in failures:
        subject = pod if step == "CreatePodSandbox" else pod + "/" + name
        errors[subject] = service_logs.unquoted(text).split("desc = ", 1)[-1]
    return errors


def _of_crio(message: str, entry: Dict[str, Any], names: Dict[str, str]) -> Dict[str, str]:
    request, (kind, _, detail) = str(entry.get("id")), message.partition(": ")
    if kind == "Creating container":
        names[request] = detail
    if kind == "Container creation error":
        return {names.get(request, ""): detail}
    return {str(entry.get("description")): ""} if kind == "Started container" else {}


def _of_docker(message: str, error: str, entry: Dict[str, Any]) -> Dict[str, str]:
    refused = _DOCKER.match(message)
    if refused:
        return {"docker/" + refused.group(1): refused.group(2)}
    # Under a restart policy.
    is_failure = re.fullmatch(r"[Ff]ailed to (re)?start container", message) and "container" in entry
    return {f"docker/{entry['container']}": error} if is_failure else {}
