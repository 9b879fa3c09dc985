"""A node's files before its first boot."""

import os
import shutil
import stat
from pathlib import Path

LAB_FOLDER = "/usr/lib/gpunode-lab"

_PARTS = Path(__file__).parent / "parts"


class Disk:
    """Writes to the top layer of a node's root, and collects the layers and mounts that go with it."""

    def __init__(self, folder: Path, base: Path) -> None:
        self._folder = folder
        self._upper = folder / "upper"
        self._upper.mkdir()
        self.base = base
        self.layers = [self.base]
        self.nspawn_options: list[str] = []
        self._moved: dict[str, str] = {}

    def move(self, usual: str, actual: str) -> None:
        """Send later writes of a file elsewhere, so an overlay's copy lands where the scenario has it."""
        self._moved[usual] = actual

    def add_part(self, name: str, at: str = "/") -> None:
        """One of the trees under lab/parts."""
        self.add_tree(_PARTS / name, at)

    def add_tree(self, tree: Path, at: str = "/") -> None:
        for source in sorted(tree.rglob("*")):
            path = str(Path(at, source.relative_to(tree)))
            if source.is_symlink():
                self.link(path, os.readlink(source))
            elif source.is_dir():
                self._directory(path)
            else:
                self.copy(source, path)

    def copy(self, source: Path, path: str) -> None:
        target = self._vacate(path)
        shutil.copyfile(source, target)
        target.chmod(0o755 if source.stat().st_mode & stat.S_IXUSR else 0o644)

    def write(self, path: str, text: str, mode: int = 0o644) -> None:
        target = self._vacate(path)
        target.write_text(text)
        target.chmod(mode)

    def fill_in(self, path: str, **values: str) -> None:
        """Replace each @NAME@ in a file that a part brought."""
        text = self.locate(path).read_text()
        for name, value in values.items():
            text = text.replace(f"@{name}@", value)
        self.locate(path).write_text(text)

    def link(self, path: str, target: str) -> None:
        self._vacate(path).symlink_to(target)

    def hide(self, path: str) -> None:
        """Take away a file of the base system, with an overlayfs whiteout."""
        os.mknod(self._vacate(path), stat.S_IFCHR, 0)

    def locate(self, path: str) -> Path:
        """Where a file that was written to `path` is on this machine."""
        return self._directory(os.path.dirname(path)) / os.path.basename(path)

    def enable(self, unit: str, folder: str = "/etc/systemd/system") -> None:
        self.link(f"/etc/systemd/system/multi-user.target.wants/{unit}", f"{folder}/{unit}")

    def bind_read_only(self, source: Path, path: str) -> None:
        self.nspawn_options.append(f"--bind-ro={source}:{path}")

    def add_volume(self, path: str) -> None:
        """A folder outside the overlay, for an engine's own overlays. It outlives a reboot."""
        volume = self._folder / "volumes" / path.strip("/").replace("/", "-")
        volume.mkdir(parents=True)
        self.nspawn_options.append(f"--bind={volume}:{path}")

    def _vacate(self, path: str) -> Path:
        target = self.locate(self._moved.get(path, path))
        target.unlink(missing_ok=True)
        return target

    def _directory(self, path: str) -> Path:
        """A top-layer folder covers the base's, so it must keep that one's mode and never cover a link."""
        inside = Path("/")
        for name in Path(path).parts[1:]:
            for layer in (self._upper, self.base):
                if (link := layer / inside.relative_to("/") / name).is_symlink():
                    resolved = self._directory(os.path.normpath(inside / os.readlink(link)))
                    inside = "/" / resolved.relative_to(self._upper)
                    break
            else:
                inside /= name
                top, below = self._upper / inside.relative_to("/"), self.base / inside.relative_to("/")
                if not top.exists():
                    top.mkdir()
                    if below.is_dir():
                        shutil.copymode(below, top)
                        os.chown(top, below.stat().st_uid, below.stat().st_gid)
        return self._upper / inside.relative_to("/")
