"""What is at a path, as one string that the journal can store and compare."""

import hashlib
import os
import stat
from typing import Optional

from .tree import Tree

ABSENT = "absent"
CONTENT, LINK, NODE = "sha256:", "link:", "node:"


def digest(content: Optional[bytes]) -> Optional[str]:
    return None if content is None else hashlib.sha256(content).hexdigest()


def of_content(content: bytes) -> str:
    return CONTENT + str(digest(content))


def of_node(major: int, minor: int) -> str:
    return f"{NODE}{major}:{minor}"


def at(tree: Tree, path: str) -> str:
    """Return the state of a path, without following a link there."""
    located = tree.locate(path, follow=False)
    try:
        status = os.lstat(located)
        if stat.S_ISLNK(status.st_mode):
            return LINK + os.readlink(located)
        if stat.S_ISCHR(status.st_mode):
            return of_node(os.major(status.st_rdev), os.minor(status.st_rdev))
        return of_content(tree.read(path))
    except (FileNotFoundError, NotADirectoryError):
        return ABSENT
    except OSError as error:
        return f"unreadable: {error.strerror}"


def link_target(state: str) -> Optional[str]:
    return state[len(LINK) :] if state.startswith(LINK) else None


def unfollowed(tree: Tree, path: str) -> str:
    """Return `path` with the links among its directories followed, but not a link at its end."""
    return os.path.join(tree.resolve(os.path.dirname(path)), os.path.basename(path))
