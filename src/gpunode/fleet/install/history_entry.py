"""The history's entry for a bootstrap or a package fix. A shell writes it: a bare host has no Python."""

import json
import shlex
import time
import uuid

from gpunode.errors import HostError
from gpunode.fleet.session import Session
from gpunode.onhost.journal import logbook
from gpunode.onhost.journal.logbook import HISTORY, INTERRUPTED, KEPT_ENTRIES, LONGEST_NAME
from gpunode.onhost.system.durable import STAGED
from gpunode.onhost.system.system_log import IDENTIFIER, SECONDS
from gpunode.plan import origin
from gpunode.plan.bootstrap import actions
from gpunode.plan.bootstrap.actions import Action
from gpunode.plan.revert.leftovers import RELEASE
from gpunode.report import bootstrap
from gpunode.transport.base import ANSWER_SECONDS
from gpunode.transport.script import must_succeed

_NAMES = r"ls | grep -E '^[0-9]{8}(-install)?\.json$'"


class InstallEntry:
    """Names each action on the host before it begins, so that the entry outlasts a killed run or a reboot."""

    def __init__(self, session: Session, is_bootstrap: bool, rules: list[str]) -> None:
        self._session, self._number = session, ""
        self._login = uuid.uuid4().hex  # The shell puts the name in the place of this.
        self._entry: logbook.Entry = {
            "id": session.run_id,
            "started": time.time(),
            "kind": logbook.BOOTSTRAP if is_bootstrap else logbook.PACKAGES,
            "login": self._login,
            **origin.of_this_run(rules),
            **{key: [] for key in ("files", "restarts", "devices", "other", "undoes")},
            **dict.fromkeys(("undoes_merged", "settles"), False),
        }

    def begin(self, action: Action) -> None:
        key, text = _named(action)
        if isinstance(action, actions.Install) and action.changes_held:
            # They are held again afterwards. By this, an uninstall knows which holds were the user's.
            self._entry["other"].append(RELEASE + ", ".join(action.changes_held))
        if text not in self._entry[key]:
            self._entry[key].append(text)
            self._write(INTERRUPTED)

    def end(self, outcome: str) -> None:
        """Record the outcome, in the system's log too, unless no action was begun or it has one already."""
        if self._entry.get("outcome") == INTERRUPTED:
            self._write(outcome)

    def _with_login(self, text: str) -> str:
        return '"$login"'.join(map(shlex.quote, text.split(self._login)))

    def _write(self, outcome: str) -> None:
        self._entry["outcome"] = outcome
        line = self._with_login(logbook.line_of(self._entry))
        log = f"timeout {SECONDS} logger -t {IDENTIFIER} -- {line} 2>/dev/null"
        script = f"""
login=$(printf %.{LONGEST_NAME}s "${{SUDO_USER:-${{DOAS_USER:-$LOGNAME}}}}" | tr -c 'A-Za-z0-9._@-' '?')
{"" if outcome == INTERRUPTED else log}
umask 077
mkdir -p {HISTORY} && cd {HISTORY} || exit
number={self._number}
[ -n "$number" ] || number=$(printf %08d "$(expr "0$({_NAMES} | tail -n 1 | cut -c 1-8)" + 1)")
staged=install{STAGED}
printf %s {self._with_login(json.dumps(self._entry))} >$staged && sync $staged &&
    mv $staged "$number-install.json" && sync . || {{ rm -f $staged; exit 1; }}
{_NAMES} | head -n -{KEPT_ENTRIES} | xargs rm -f
echo "$number"
"""
        try:
            result = self._session.reader.transport.run_script(script, ANSWER_SECONDS)
            must_succeed(result)
        except HostError as error:
            self._session.log(f"the host's history could not be written: {error}")
        else:
            self._number = shlex.quote(result.output.strip()[-8:])


def _named(action: Action) -> tuple[str, str]:
    """Return an action's list in the entry, and its words. An address or a command may hold a secret."""
    match action:
        case actions.PutFile() | actions.MoveAside() | actions.Fetch():
            return "files", action.path
        case actions.Service(state="restarted"):
            return "restarts", action.unit
        case actions.RunCommand():
            return "other", f"run {action.argv[0]}"
        case actions.Reboot():
            return "other", "reboot"
        case _:
            return "other", bootstrap.step(action).text
