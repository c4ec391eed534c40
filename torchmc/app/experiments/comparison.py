"""What an experiment gives."""

from typing import Any

from torchmc.app.plots import Figure

Outcome = tuple[str, Figure, list[dict[str, Any]]]


def compare(case: str, ours: Any, reference: float, source: str, tolerance: Any) -> dict[str, Any]:
    ours, tolerance = float(ours), float(tolerance)
    agrees = "yes" if abs(ours - reference) <= tolerance else "NO"
    return {
        "case": case,
        "ours": ours,
        "reference": float(reference),
        "source": source,
        "tolerance": tolerance,
        "agrees": agrees,
    }
