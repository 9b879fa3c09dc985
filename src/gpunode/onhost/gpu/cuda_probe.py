"""Calls cuInit, which makes no context and takes no GPU memory. Part of the probe."""

import ctypes
import json
import os
import re
import select
import signal
from typing import Any, Dict

CUDA_SECONDS = 20
CUDA_LIBRARY = "libcuda.so.1"
# Out of memory, devices busy, an uncorrectable ECC error, system not ready: no configuration causes these.
MACHINE_ERRORS = (2, 46, 214, 802)


def _initialise(library: str) -> Dict[str, Any]:
    # No cache in root's home; and no MPS daemon, which would start a server for us, with a context.
    os.environ.update(CUDA_CACHE_DISABLE="1", CUDA_MPS_PIPE_DIRECTORY="/nonexistent")
    try:
        cuda = ctypes.CDLL(library)
    except OSError as error:
        return {"skipped": str(error)}
    with open("/proc/self/maps", encoding="utf-8", errors="replace") as maps:
        loaded = re.findall(r"/\S*libcuda\.so\S*", maps.read())
    answer: Dict[str, Any] = {"library": loaded[0] if loaded else library, "code": cuda.cuInit(0)}
    count = ctypes.c_int()
    if not answer["code"] and hasattr(cuda, "cuDeviceGetCount"):
        answer.update(code=cuda.cuDeviceGetCount(ctypes.byref(count)), devices=count.value)
    return answer


def ask_cuda(library: str) -> Dict[str, Any]:
    """Call cuInit in a child process, so that a hang or a crash does not lose NVML's answer."""
    reader, writer = os.pipe()
    child = os.fork()
    if not child:
        try:
            # If it cannot be killed, it must not hold the probe's output open.
            for descriptor in (1, 2):
                os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
            os.write(writer, json.dumps(_initialise(library)).encode())
        finally:
            os._exit(0)
    os.close(writer)
    if not select.select([reader], [], [], CUDA_SECONDS)[0]:
        os.kill(child, signal.SIGKILL)
        return {"failure": f"gave no answer in {CUDA_SECONDS} seconds"}
    output = os.read(reader, 65536)
    if output:
        return dict(json.loads(output.decode()))
    status = os.waitpid(child, 0)[1]
    if os.WIFSIGNALED(status):
        return {"failure": f"crashed with signal {os.WTERMSIG(status)}"}
    return {"skipped": f"cuInit of {library} could not be called"}
