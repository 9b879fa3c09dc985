"""The shell scripts that run in the pod. They keep each command apart from the stream that asked for it.

A restart of the engine cuts every stream, and may kill the pod's container. So a command runs in a systemd
scope on the host, and its input, output and status are files in the pod's memory, which outlasts both.
Each command has a directory there. Its `status` file is locked for as long as it runs.
"""

import base64
import os
import shlex

from gpunode.transport.nsenter import ENTER_HOST

DIRECTORY = "/gpunode"
POLL_SECONDS = 10  # The longest that one exec waits, so that none lingers and no proxy finds it idle.
LAPSE_SECONDS = 60  # With no exec for this long, the controller counts as gone.
IDLE_SECONDS = 120  # The pod ends this long after the last exec and the end of the last command,
STUCK_SECONDS = 3600  # or this long after the last exec, if a command never ends.
TICK_SECONDS = 5
BAD_IMAGE, BAD_HOST = 64, 65  # The exit statuses of a pod that is of no use.
READY = b"ready"
# What an answer says of a command that has no exit status.
RUNNING, KILLED, FORGOTTEN = "running", "killed", "forgotten"
# These two are files, which become a command's `status` by a link. That works with the memory full.
NEVER_STARTED, NO_ROOM = "never-started", "no-room"

# Each command has the file `asked` open as 8, and each exec touches that.
IS_AWAITED = f"[ $(($(date +%s) - $(date -r /dev/fd/8 +%s))) -lt {LAPSE_SECONDS} ]"

_ENTER = shlex.join(ENTER_HOST)
_FLOCK = f"{_ENTER} flock"  # The host's, which the host's lock needs too. Some builds of busybox have none.
_PROGRAMS = "base64 cat head ln mkdir mv nsenter rm setsid sleep tail timeout touch wc"

MAIN = f"""
for program in {_PROGRAMS}; do
    command -v $program >/dev/null || {{ echo $program; exit {BAD_IMAGE}; }}
done
cd {DIRECTORY} && {_ENTER} sh -c "flock -V >/dev/null" || exit {BAD_HOST}
for state in {NEVER_STARTED} {NO_ROOM}; do [ -s $state ] || echo $state >$state; done
scope='systemd-run --scope --quiet'
timeout 20 {_ENTER} $scope true >/dev/null 2>&1 || scope=
[ -e scope ] || {{ echo $scope >scope.new && mv scope.new scope; }}
idle=0 unasked=0
while [ $idle -lt {IDLE_SECONDS} ] && [ $unasked -lt {STUCK_SECONDS} ]; do
    sleep {TICK_SECONDS}
    idle=$((idle + {TICK_SECONDS})) unasked=$((unasked + {TICK_SECONDS}))
    for status in */status; do [ ! -e $status ] || {_FLOCK} -sn 0 <$status || idle=0; done
    rm news 2>/dev/null && idle=0 unasked=0
done
exit 0
"""

# Prints the state and two sizes on a line, and then that many new bytes of stdout and of stderr.
_ANSWER = f"""
[ -e status ] || exit
state={RUNNING}
{_FLOCK} -s -w {POLL_SECONDS} 0 <status && state=$(cat status)
touch out err ../asked ../news
new_out=$(($(wc -c <out) - out)) new_err=$(($(wc -c <err) - err))
echo ${{state:-{KILLED}}} $new_out $new_err
tail -c +$((out + 1)) out | head -c $new_out
tail -c +$((err + 1)) err | head -c $new_err
"""

# Both scripts try to create `status`, and only one can. So a command that is said never to have started
# cannot start later. The first setsid makes the second one fork: `&` would have the command ignore SIGINT.
_START = f"""
number=$1 size=$2 out=0 err=0
shift 2
umask 077
cd {DIRECTORY} && touch asked news && rm -rf -- "$@" && mkdir $number || exit
timeout 30 sh -c 'until [ -e scope ]; do sleep 0.05; done' && read -r scope <scope && cd $number || exit
echo {READY.decode()}
read -r line || exit
echo $line | base64 -d >script && head -c $size >in || {{ rm -f in; ln ../{NO_ROOM} status; exit; }}
[ $(wc -c <in) = $size ] || exit
(
    exec 9>claim 8<../asked 7<script <in >>out 2>>err
    rm script in && {_FLOCK} 9 && ln claim status || exit
    umask 022
    echo 0 2>/dev/null >/proc/self/oom_score_adj
    exec setsid setsid {_ENTER} $scope sh /dev/fd/7
)
{_ANSWER}"""

_FOLLOW = f"""
out=$2 err=$3
cd {DIRECTORY}/$1 || {{ echo {FORGOTTEN} 0 0; exit; }}
touch ../asked ../news
ln ../{NEVER_STARTED} status 2>/dev/null && rm -f in
{_ANSWER}"""


def start(number: int, input_bytes: int, finished: list[int]) -> list[str]:
    """Return the exec that says `READY`, reads `script_line` and the input, starts the command and answers.

    It removes the files of the `finished` commands.
    """
    return ["sh", "-c", _START, "start", *map(str, (number, input_bytes, *finished))]


def script_line(command: str) -> bytes:
    """Return the line that carries a command. An exec's arguments would land in the cluster's audit log."""
    script = f"sh -c {shlex.quote(command)} 7<&- 9>&-; echo $? >&9\n"
    return base64.b64encode(os.fsencode(script)) + b"\n"


def follow(number: int, stdout_bytes: int, stderr_bytes: int) -> list[str]:
    """Return the exec that answers for a command, with what it has printed after these bytes."""
    return ["sh", "-c", _FOLLOW, "follow", *map(str, (number, stdout_bytes, stderr_bytes))]
