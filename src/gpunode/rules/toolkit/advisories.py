"""The toolkit's known vulnerabilities, from the bulletins in github.com/NVIDIA/product-security."""

from dataclasses import dataclass
from typing import Literal

from packaging.version import Version

AS_OF = "2026-08-18"

# How a host gives GPUs to containers: through libnvidia-container, or through a CDI spec and its hooks.
Method = Literal["legacy", "cdi"]
Mitigation = Literal["the host's ldconfig", "crun", "no cuda-compat hook"]


@dataclass(frozen=True)
class Advisory:
    cve: str
    bulletin: int
    score: float
    fixed: str
    fixed_operator: str
    methods: tuple[Method, ...] = ("legacy", "cdi")
    legacy_from: str = "0"  # Earlier releases have it with CDI alone.
    in_library: bool = False  # libnvidia-container must have the fix too.
    mitigations: tuple[Mitigation, ...] = ()  # Any one is enough.
    fixed_with_crun: str = ""


ADVISORIES = (
    Advisory("CVE-2024-0132", 5582, 9.0, "1.16.2", "24.6.2", methods=("legacy",), in_library=True),
    Advisory("CVE-2024-0133", 5582, 4.1, "1.16.2", "24.6.2", methods=("legacy",), in_library=True),
    Advisory("CVE-2024-0134", 5585, 4.1, "1.17.0", "24.9.0"),
    # The bulletin says 1.17.1 for these three. The Operator's documentation and the changelog say 1.17.3.
    Advisory("CVE-2024-0135", 5599, 7.6, "1.17.3", "24.9.1", in_library=True),
    # The bulletin names only a setting other than the default. The fix refuses an ldconfig from the image.
    Advisory("CVE-2024-0136", 5599, 7.6, "1.17.3", "24.9.1", mitigations=("the host's ldconfig",)),
    Advisory("CVE-2024-0137", 5599, 5.5, "1.17.3", "24.9.1", mitigations=("the host's ldconfig",)),
    Advisory("CVE-2025-23359", 5616, 8.3, "1.17.4", "24.9.2", methods=("legacy",), in_library=True),
    # That one feature keeps both hooks out of legacy mode is from the source of 1.17.5, not the bulletin.
    Advisory(
        "CVE-2025-23266",
        *(5659, 9.0, "1.17.8", "25.3.2"),
        legacy_from="1.17.5",
        mitigations=("crun", "no cuda-compat hook"),
    ),
    Advisory(
        "CVE-2025-23267",
        *(5659, 8.5, "1.17.8", "25.3.2"),
        legacy_from="1.17.5",
        mitigations=("no cuda-compat hook",),
        fixed_with_crun="1.17.7",
    ),
    Advisory("CVE-2026-24260", 5850, 8.5, "1.19.1", "26.3.2"),
)
SAFE_RELEASE = max(Version(advisory.fixed) for advisory in ADVISORIES)
SAFE_OPERATOR = max(Version(advisory.fixed_operator) for advisory in ADVISORIES)
