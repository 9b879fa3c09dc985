"""The files that a bootstrap writes whole, from a template."""

from gpunode.formats import templates
from gpunode.model.host_state import HostState
from gpunode.model.snapshot.recognition import own_text
from gpunode.plan.bootstrap.actions import Action, PutFile


def own_file(host: HostState, path: str, template: str, /, **values: object) -> list[Action]:
    """Return the action that writes the file, or none if it is right already."""
    text = templates.render(template, host.settings.templates, **values)
    before = own_text(host.snapshot, path, text)
    return [] if text == before else [PutFile(path, text, before)]
