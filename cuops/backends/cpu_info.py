"""What the host's processor is."""

import functools
import platform
from dataclasses import dataclass
from pathlib import Path

# Assumed where the system does not tell. It only sizes the buffers that timing rotates over.
_USUAL_CACHE_BYTES = 32 << 20


@dataclass(frozen=True)
class Processor:
    name: str
    architecture: str
    features: str
    cache_bytes: int


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


@functools.cache
def host_processor() -> Processor:
    first_core = _read(Path("/proc/cpuinfo")).split("\n\n")[0]
    facts = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in first_core.splitlines())}
    features = facts.get("flags") or facts.get("Features") or ""
    vectors = next((name for name in ("avx512f", "avx2", "sve") if name in features.split()), "")
    sizes = [_read(path).strip() for path in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")]
    kibibytes = [int(size[:-1]) for size in sizes if size.endswith("K") and size[:-1].isdigit()]
    return Processor(
        name=facts.get("model name") or platform.machine(),
        architecture="-".join(filter(None, (platform.machine(), vectors))),
        features=features,
        cache_bytes=max(kibibytes) << 10 if kibibytes else _USUAL_CACHE_BYTES,
    )
