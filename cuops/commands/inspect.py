"""``cuops inspect``: the machine-code figures of each workload's call."""

import dataclasses
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cuops.autotune.files import check_writable
from cuops.bench import sweep
from cuops.bench.machine_code.inspection import Inspection, inspect, misses, shares_of_limits
from cuops.bench.machine_code.nvrtc import TARGETS, Target
from cuops.bench.report import new_table
from cuops.bench.workload import Workload
from cuops.commands import output

_HEADINGS = ("registers", "spills", "load bits", "store bits", "instr/element", "instr/byte", "KiB in flight", "blocks")


@dataclasses.dataclass(frozen=True)
class _Row:
    found: Inspection
    limits_missed: list[str]
    share_of_limit: float  # for the limit that it is nearest to, or furthest past

    def cells(self) -> list[str]:
        found, at_least = self.found, "+" * self.found.is_lower_bound
        figures = (
            *(found.registers, found.local_bytes, found.load_bits, found.store_bits),
            *(f"{found.instructions_per_element:.1f}{at_least}", f"{found.instructions_per_byte:.2f}{at_least}"),
            *(found.bytes_in_flight >> 10, found.blocks, found.launches, f"{found.traffic:.2f}"),
        )
        missed = [*self.limits_missed, *["not known: it calls CuPy"] * found.uses_library]
        return [found.workload, *map(str, figures), f"{self.share_of_limit:.2f}", ", ".join(missed)]


def run(
    workloads: Sequence[Workload], *, architecture: str, json_path: Path | None, dump: Path | None, is_sweep: bool
) -> int:
    if architecture not in TARGETS:
        raise ValueError(f"the architecture must be one of {', '.join(TARGETS)}, not {architecture!r}")
    check_writable(json_path)
    if dump:
        dump.mkdir(parents=True, exist_ok=True)
    workloads = [workload for workload in workloads if not workload.times_call_overhead]
    rows = _inspect_all(workloads, TARGETS[architecture], dump)
    rows = sorted(rows, key=lambda row: -row.share_of_limit) if is_sweep else rows
    title = f"{architecture}, the rule's config, whole calls"
    table = new_table(title, "workload", *_HEADINGS, "launches", "bytes/needed", "of limit", "limits missed")
    for row in rows:
        table.add_row(*row.cells())
    output.show(table)
    if any(row.found.is_lower_bound for row in rows):
        print("+ marks a lower bound: how often some loop runs depends on values that are not followed.")
    if handed_over := sum(row.found.uses_library for row in rows):
        print(f"{handed_over} of the calls leave their main work to CuPy. Only cuops' launches are counted in those.")
    shares, spread = [row.share_of_limit for row in rows], {}
    if is_sweep:
        within = sum(row.share_of_limit <= 1 and not row.found.uses_library for row in rows)
        far = sum(share > 2 for share in shares)
        spread = sweep.summary(shares)
        print(f"{within} of {len(rows)} calls are within the limits, and {far} more than twice outside.")
        print(f"Share of the limit: {sweep.in_words(spread)}")
    if json_path:
        listed = [
            {**vars(row.found), "limits_missed": row.limits_missed, "share_of_limit": row.share_of_limit}
            for row in rows
        ]
        output.write_json(json_path, {"architecture": architecture, "workloads": listed, "sweep": spread})
    return 0


def _inspect_all(workloads: Sequence[Workload], target: Target, dump: Path | None) -> list[_Row]:
    rows, pool = [], ThreadPoolExecutor(os.cpu_count())
    try:
        futures = [(workload, pool.submit(inspect, workload, target)) for workload in workloads]
        for workload, future in output.tracked(futures, "compiling", lambda pair: pair[0].name):
            found, cubin = future.result()
            share = max(shares_of_limits(workload, found, target).values())
            rows.append(_Row(found, misses(workload, found, target), share))
            if dump:
                (dump / f"{workload.name.replace(' ', '_')}.{target.device.architecture}.cubin").write_bytes(cubin)
    finally:
        pool.shutdown(cancel_futures=True)
    return rows
