"""An `IdentityAgent`. pyinfra sets SSH_AUTH_SOCK for a login, which those beside it then see, or unset."""

import os
import socket

from paramiko.agent import Agent, AgentSSH


class AgentAt(Agent):
    def __init__(self, setting: str) -> None:
        AgentSSH.__init__(self)
        path = os.path.expandvars(f"${setting}" if setting == "SSH_AUTH_SOCK" else setting)
        connection = socket.socket(socket.AF_UNIX)
        if setting.lower() == "none" or connection.connect_ex(os.path.expanduser(path)):
            connection.close()
        else:
            self._connect(connection)  # type: ignore[attr-defined]
