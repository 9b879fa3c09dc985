"""The drop-ins that the containerd of k3s or RKE2 imports at its next start."""

import posixpath
import re

from packaging.version import Version

from gpunode.errors import BadFileError
from gpunode.formats import templates, toml
from gpunode.model.edits import Edit, NoSafeFixError, SetText, SetToml
from gpunode.model.engine import OPERATOR_DROP_IN, RUNC_SHIM, default_belongs_to_operator, runtimes_key
from gpunode.model.engines.containerd.config import Config, ConfigFile, load_files
from gpunode.model.engines.containerd.engine import DEFAULT_NAME, RUNTIMES, binary_of
from gpunode.model.engines.k3s.statements import COMPUTED
from gpunode.model.engines.k3s.template import Template
from gpunode.model.snapshot.model import Snapshot

DIRECTORIES = {2: "config.toml.d", 3: "config-v3.toml.d"}
# Later names win, so the Operator's 99-nvidia.toml has the last word.
OUR_HANDLERS, OUR_DEFAULT = "50-gpunode.toml", "51-gpunode-default.toml"
OUR_SETTINGS = "60-gpunode-settings.toml"


def _base_imports(template: Template, rendered: Template) -> bool:
    """Return whether this release's base imports the drop-ins, which only the rendered file shows."""
    seen = [names for found in rendered.statements if (names := (found.values or {}).get(("imports",)))]
    if (own := template.top_level.get(("imports",))) and len(seen) == 1:
        seen = [] if seen == [own] or COMPUTED in str(own) else seen  # That line came from the template.
    return template.extends_base and bool(re.search(r"config(-v3)?\.toml\.d/\*\.toml", str(seen)))


def _patterns(template: Template, rendered: Template, directory: str) -> list[str]:
    own = template.top_level.get(("imports",))
    names = own if isinstance(own, list) else []
    if not own and _base_imports(template, rendered):
        names = [f"{DIRECTORIES[template.version]}/*.toml"]
    # The one action that starts such a path prints this directory.
    written = (re.sub(f"^{COMPUTED}", lambda _: directory, str(name)) for name in names)
    return [posixpath.normpath(posixpath.join(directory, name)) for name in written if COMPUTED not in name]


class Imports:
    def __init__(
        self,
        snapshot: Snapshot,
        source: str,
        template: Template,
        rendered: Template,
        merges_deeply: bool,
        folder: str | None,
    ) -> None:
        """Load the imported drop-ins. `source` is the template's path, and `folder` is `gpu_templates`."""
        self.folder = folder
        self.version, self.rendered, directory = template.version, rendered, posixpath.dirname(source)
        self.base_has_them = _base_imports(template, rendered)
        patterns = _patterns(template, rendered, directory)
        paths = [path for pattern in patterns for path in snapshot.glob(pattern)]
        if absent := [path for path in paths if snapshot.text(path) is None]:
            raise BadFileError(f"it imports {absent[0]}, which does not exist", path=source)
        files = {file.path: file for path in paths for file in load_files(snapshot, path)}
        root = ConfigFile("", {"version": self.version})
        self.config = Config([root, *files.values()], Version("2.3" if merges_deeply else "1.7"))
        self.paths = [*files]
        self.inputs = [*files, *(posixpath.dirname(pattern) for pattern in patterns if "*" in pattern)]
        usual = f"{directory}/{DIRECTORIES.get(self.version)}"
        # On 1.x a drop-in would replace all of the CRI settings that k3s renders.
        self.our_directory = usual if merges_deeply and f"{usual}/*.toml" in patterns else None
        # The drop-in whose CRI table a containerd 1.x takes in place of the rendered table.
        layers = self.config.layers
        self.replacing_file = layers[-1].file.path if layers and not merges_deeply else None
        runtimes = toml.table_at(self.config.cri, RUNTIMES)
        self.handlers = {name: binary for name, runtime in runtimes.items() if (binary := binary_of(runtime))}
        self.default = str(toml.lookup(self.config.cri, DEFAULT_NAME) or "")

    def repoint(self, handler: str, binary: str) -> Edit:
        options = (*RUNTIMES, handler, "options")
        name = max(key for key in toml.table_at(self.config.cri, options) if key.lower() == "binaryname")
        layer = self.config.layer_for((*options, name))
        if layer.file.path.endswith("/" + OPERATOR_DROP_IN):
            raise NoSafeFixError(
                f"The GPU Operator writes {layer.file.path}, so gpunode does not edit it. Restart the "
                "Operator's toolkit pod. If the Operator is gone, remove that file instead."
            )
        return SetToml(layer.file.path, {(*layer.key, *options, name): binary})

    def add_handler(self, name: str, binary: str) -> list[Edit]:
        """Add a handler in our drop-in. That is no template, so it gets runc's last cgroup driver."""
        options = {"SystemdCgroup": self.rendered.systemd_cgroup == "true", "BinaryName": binary}
        entry = {"runtime_type": RUNC_SHIM, "options": options}
        values = dict(toml.leaves(entry, (*runtimes_key(self.version), name)))
        return [SetToml(f"{self.our_directory}/{OUR_HANDLERS}", values, self.text(None))]

    def set_default(self, handler: str | None) -> list[Edit]:
        ours = f"{self.our_directory}/{OUR_DEFAULT}"
        layer = self.config.layer_for(DEFAULT_NAME)
        if not self.default or layer.file.path == ours:
            return [SetText(ours, handler and self.text(handler))]
        if layer.file.path.endswith("/" + OPERATOR_DROP_IN):
            raise default_belongs_to_operator(layer.file.path, handler)
        return [SetToml(layer.file.path, {(*layer.key, *DEFAULT_NAME): handler or "runc"})]

    def text(self, default: str | None) -> str:
        """Return a drop-in of ours that sets this default runtime, or else nothing yet."""
        table = runtimes_key(self.version)[:-1]
        return templates.render(
            "k3s-drop-in.toml", self.folder, version=self.version, table=table, default=default
        )
