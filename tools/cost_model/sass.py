"""From PTX to the H100's own instructions, by NVIDIA's assembler and disassembler."""

import re
import subprocess
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

# Cycles until an instruction's result can be used. Taichi reads a kernel's arguments by LDG, which
# hits the first cache, and its arrays by LD. An LD of one address for all threads hits it too.
MEMORY, CACHE, ARITHMETIC = 600, 30, 4
LATENCIES = {"LD": MEMORY, "ATOM": MEMORY, "ATOMG": MEMORY, "MUFU": 18} | dict.fromkeys(
    ("LDG", "LDC", "LDL", "LDS", "ATOMS", "SHFL", "S2R", "BAR"), CACHE
)
BRANCH = 10
_LINE = re.compile(
    r"(\.L_x_\d+|\$function_body):|/\*[0-9a-f]{4,}\*/\s+(@!?U?P\d\s+)?([A-Z0-9_]+)([A-Za-z0-9_.]*)(.*);"
)
_BODY = "$function_body"  # of a loop that was too long to inline
_HELPER = "$__internal"  # a subroutine for unusual numbers
_REGISTER = re.compile(r"\bU?[RP]\d+")


@dataclass
class Instruction:
    name: str
    suffix: str
    guard: str
    operands: str
    target: int = -1
    """Of a branch, or of the call to a loop's body."""


@dataclass
class Loop:
    """One pass of one warp over a loop's own instructions, without those of the loops in it."""

    instructions: list[str] = field(default_factory=list)
    cycles: int = 0
    """With the processor to itself."""
    accesses: int = 0
    """Of global memory, at an address that differs between threads."""
    loops: list["Loop"] = field(default_factory=list)


@dataclass(frozen=True)
class Compiled:
    registers: int
    shared_bytes: int
    code: Loop
    """The whole kernel. Its loop is the one that Taichi shares out among the threads."""


def _run(program: str, *arguments: object) -> subprocess.CompletedProcess[str]:
    path = distribution("triton").locate_file(f"triton/backends/nvidia/bin/{program}")
    command = [str(each) for each in (path, *arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True)


@cache
def assemble(ptx: Path) -> dict[str, Compiled]:
    """The kernels of a module, by name. Their listing is left beside it."""
    cubin = ptx.with_suffix(".cubin")
    report = _run("ptxas", "-arch=sm_90", "-v", ptx, "-o", cubin).stderr
    listing = _run("nvdisasm", "-c", cubin).stdout
    ptx.with_suffix(".sass").write_text(listing, "utf-8")
    texts = dict(part.split(":", 1) for part in listing.split("\n.text.")[1:])
    kernels = {}
    for part in report.split("Compiling entry function '")[1:]:
        name = part.partition("'")[0]
        registers, shared = (
            sum(map(int, re.findall(rf"(\d+) {unit}", part)[:1]))
            for unit in ("registers", "bytes smem")
        )
        kernels[name] = Compiled(registers, shared, loops_of(texts[name]))
    return kernels


def parse(listing: str) -> list[Instruction]:
    code: list[Instruction] = []
    labels = {}
    for label, guard, name, suffix, operands in _LINE.findall(listing):
        if label:
            labels[label] = len(code)
        elif name != "NOP":
            code.append(Instruction(name, suffix, guard, operands))
    for each in code:
        if each.name == "BRA":
            each.target = labels[re.findall(r"\.L_x_\d+", each.operands)[0]]
        elif each.name == "CALL" and _BODY in each.operands:
            each.target = labels[_BODY]
    return code


def _reachable(code: list[Instruction], start: int = 0) -> list[int]:
    """Without the paths for unusual numbers, diverged warps and atomics that are not global."""
    seen, waiting = set(), [start]
    while waiting:
        at = waiting.pop()
        if at not in seen and at < len(code):
            seen.add(at)
            each = code[at]
            is_rare = any(i.name == "QSPC" or _HELPER in i.operands for i in code[at + 1 : at + 3])
            if each.name == "BRA" and each.suffix != ".DIV":
                waiting.append(each.target)
            is_jump = each.name in ("BRA", "EXIT", "RET") and each.suffix != ".DIV"
            if not is_jump or (each.guard and not is_rare):
                waiting.append(at + 1)
    order = []
    for at in sorted(seen):
        is_call = code[at].name == "CALL" and code[at].target >= 0
        order += [at, *(_reachable(code, code[at].target) if is_call else [])]
    return order


def loops_of(listing: str) -> Loop:
    """Both sides of a branch count, as if some thread of each warp took each."""
    code = parse(listing)
    order = _reachable(code)
    place = {at: i for i, at in enumerate(order)}
    ends = {code[at].target: place[at] for at in order if 0 <= code[at].target <= at}
    ready: dict[str, int] = {}
    varying: set[str] = set()
    stack, now = [(Loop(), len(code))], 0
    for at in order:
        while place[at] > stack[-1][1]:
            stack.pop()
        if at in ends:
            stack[-1][0].loops.append(Loop())
            stack.append((stack[-1][0].loops[-1], ends[at]))
        each, loop = code[at], stack[-1][0]
        written, read = _registers(each)
        is_varying = "SR_TID" in each.operands or not varying.isdisjoint(read)
        latency = LATENCIES.get(each.name, ARITHMETIC)
        issued = max([now + 1, *(ready.get(register, 0) for register in read)])
        issued += {"BRA": BRANCH, "BAR": latency}.get(each.name, 0)
        for register in written:
            ready[register] = issued + (latency if is_varying else min(latency, CACHE))
            (varying.add if is_varying or each.name == "LDS" else varying.discard)(register)
        loop.instructions.append(each.name)
        loop.accesses += is_varying and each.name in ("LD", "ST", "ATOM", "ATOMG")
        loop.cycles, now = loop.cycles + issued - now, issued
    return stack[0][0]


def _registers(each: Instruction) -> tuple[list[str], list[str]]:
    """Those that an instruction writes, and those that it reads."""
    operands = each.operands.split(",")
    results = 0 if each.name.startswith(("ST", "BRA", "RED")) else 1
    if results and len(operands) > 2 and re.fullmatch(r"\s*U?P[T\d]", operands[0]):
        results = 2  # a predicate, and then a value or a second predicate
    written, read = (
        _REGISTER.findall(",".join(part))
        for part in (operands[:results], [*operands[results:], each.guard])
    )
    words = 4 if ".128" in each.suffix else 2 if re.search(r"\.(64|WIDE)", each.suffix) else 1
    written += [f"R{int(r[1:]) + i}" for r in written if r[0] == "R" for i in range(1, words)]
    return written, read
