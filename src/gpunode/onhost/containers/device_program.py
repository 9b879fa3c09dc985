"""Reads the BPF programs that guard a cgroup's devices, and runs them here. Nothing is loaded or attached."""

import ctypes
import operator
import os
import struct
from typing import Callable, Dict, List

BPF_CALL = {"x86_64": 321, "aarch64": 280, "ppc64le": 361}
GET_FD_BY_ID, GET_INFO_BY_FD, PROG_QUERY = 13, 15, 16
CGROUP_DEVICE, WITH_ANCESTORS = 6, 1
MAX_PROGRAMS, MAX_STEPS = 256, 100000
CHARACTER, READ_AND_WRITE = 2, 6

ALU32, JUMP64, JUMP32, ALU64 = 4, 5, 6, 7
LOAD_WIDE, GOTO, EXIT = 0x18, 0x05, 0x95
LOAD_BYTES = {0x61: 4, 0x69: 2, 0x71: 1}
FROM_REGISTER = 0x08
ARITHMETIC: Dict[int, Callable[[int, int], int]] = {
    0x40: operator.or_,
    0x50: operator.and_,
    0x60: lambda value, bits: value << (bits & 63),
    0x70: lambda value, bits: value >> (bits & 63),
    0xA0: operator.xor,
    0xB0: lambda _, value: value,
}
TESTS: Dict[int, Callable[[int, int], int]] = {
    0x10: operator.eq,
    0x20: operator.gt,
    0x30: operator.ge,
    0x40: operator.and_,
    0x50: operator.ne,
    0xA0: operator.lt,
    0xB0: operator.le,
}
CONTEXT = 1 << 48  # Stands for the address of the program's argument.


def _bpf(command: int, request: "ctypes.Array[ctypes.c_char]") -> int:
    number = BPF_CALL.get(os.uname().machine)
    if number is None:
        raise OSError("bpf(2) is not known on " + os.uname().machine)
    result = int(ctypes.CDLL(None, use_errno=True).syscall(number, command, request, len(request)))
    if result < 0:
        raise OSError("bpf(2) failed: " + os.strerror(ctypes.get_errno()))
    return result


def _record(layout: str, *values: int) -> "ctypes.Array[ctypes.c_char]":
    return ctypes.create_string_buffer(struct.pack(layout, *values), 128)


def attached(directory: str) -> List[bytes]:
    """Return the cgroup's device programs, all of which must permit an access. Raise `OSError`."""
    numbers = (ctypes.c_uint32 * MAX_PROGRAMS)()
    group = os.open(directory, os.O_DIRECTORY)
    try:
        address = ctypes.addressof(numbers)
        query = _record("4IQI", group, CGROUP_DEVICE, WITH_ANCESTORS, 0, address, MAX_PROGRAMS)
        _bpf(PROG_QUERY, query)
    finally:
        os.close(group)
    return [_instructions(number) for number in numbers[: struct.unpack_from("I", query.raw, 24)[0]]]


def _instructions(number: int) -> bytes:
    program = _bpf(GET_FD_BY_ID, _record("I", number))

    def ask(size: int) -> "ctypes.Array[ctypes.c_char]":
        code = ctypes.create_string_buffer(size)
        info = _record("20xI8xQ", size, ctypes.addressof(code))
        _bpf(GET_INFO_BY_FD, _record("2IQ", program, 40, ctypes.addressof(info)))
        length, address = struct.unpack_from("20xI8xQ", info.raw)
        if not length or (size and not address):
            raise OSError("the kernel does not show its BPF programs")
        return code if size else ask(length)

    try:
        return ask(0).raw
    finally:
        os.close(program)


def permits(code: bytes, major: int, minor: int) -> bool:
    """Return whether the program allows reading and writing this character device.

    Only what runc, crun, systemd and NVIDIA's hook write is understood. Anything else raises `ValueError`.
    """
    context = struct.pack("<3I", READ_AND_WRITE << 16 | CHARACTER, major, minor)
    program = list(struct.iter_unpack("<BBhi", code))
    registers, at = [0, CONTEXT] + [0] * 14, 0
    for _ in range(MAX_STEPS):
        if not 0 <= at < len(program):
            break
        opcode, both, offset, constant = program[at]
        target, source, kind, action = both & 15, both >> 4, opcode & 7, opcode & 0xF0
        mask = (1 << (32 if kind in (ALU32, JUMP32) else 64)) - 1
        left = registers[target] & mask
        right = (registers[source] if opcode & FROM_REGISTER else constant) & mask
        start = registers[source] - CONTEXT + offset
        at += 1
        if opcode == EXIT:
            return bool(registers[0] & 1)
        if opcode == GOTO:
            at += offset
        elif opcode == LOAD_WIDE and not source and at < len(program):
            registers[target] = (program[at][3] << 32 | constant & 0xFFFFFFFF) & mask
            at += 1
        elif opcode in LOAD_BYTES and 0 <= start < len(context):
            registers[target] = int.from_bytes(context[start : start + LOAD_BYTES[opcode]], "little")
        elif kind in (ALU32, ALU64) and action in ARITHMETIC and not offset:
            registers[target] = ARITHMETIC[action](left, right) & mask
        elif kind in (JUMP32, JUMP64) and action in TESTS:
            at += offset if TESTS[action](left, right) else 0
        else:
            break
    raise ValueError("its device filter is not a plain list of rules")
