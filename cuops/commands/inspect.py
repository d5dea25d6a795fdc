"""``cuops inspect``: the machine-code figures of each workload's kernel."""

import dataclasses
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rich import box
from rich.table import Table

from cuops.autotune.files import check_writable
from cuops.bench.inspection import inspect, misses
from cuops.bench.nvrtc import TARGETS
from cuops.bench.workload import Workload
from cuops.commands import output

_HEADINGS = ("registers", "spills", "load bits", "store bits", "instr/element", "instr/byte", "KiB in flight", "blocks")


def run(workloads: Sequence[Workload], *, architecture: str, json_path: Path | None, dump: Path | None) -> int:
    if architecture not in TARGETS:
        raise ValueError(f"the architecture must be one of {', '.join(TARGETS)}, not {architecture!r}")
    target = TARGETS[architecture]
    check_writable(json_path)
    if dump:
        dump.mkdir(parents=True, exist_ok=True)
    table = Table(
        "workload", title=f"{architecture}, the rule's config, a full block's path", box=box.SIMPLE_HEAD, pad_edge=False
    )
    for heading in (*_HEADINGS, "limits missed"):
        table.add_column(heading, justify="right")
    rows = []
    timed = [workload for workload in workloads if not workload.times_call_overhead]
    pool = ThreadPoolExecutor(os.cpu_count())
    try:
        futures = [(workload.name, (workload, pool.submit(inspect, workload, target))) for workload in timed]
        for workload, future in output.tracked(futures, "compiling"):
            found, cubin = future.result()
            missed = misses(workload, found, target)
            rows.append({**dataclasses.asdict(found), "limits_missed": missed})
            figures = (
                *(found.registers, found.local_bytes, found.load_bits, found.store_bits),
                *(f"{found.instructions_per_element:.1f}", f"{found.instructions_per_byte:.2f}"),
                *(found.bytes_in_flight >> 10, found.blocks),
            )
            table.add_row(found.workload, *map(str, figures), ", ".join(missed))
            if dump:
                (dump / f"{workload.name.replace(' ', '_')}.{architecture}.cubin").write_bytes(cubin)
    finally:
        pool.shutdown(cancel_futures=True)
    output.show(table)
    if json_path:
        output.write_json(json_path, {"architecture": architecture, "workloads": rows})
    return 0
