"""Computes the outcome and its receipt. The reasons' text is fixed, since other evaluators compare it byte for byte."""

from typing import Any

from nika.errors import NikaError
from nika.language.json_data import parse_json
from nika.tools.context import ToolContext
from nika.tools.decide.bundle import Bundle, Dimension, load_bundle
from nika.tools.decide.evidence import ResolvedEvidence, resolve_evidence
from nika.tools.files.content import read_bytes


async def evaluate_bundle(args: dict[str, Any], context: ToolContext) -> dict[str, Any]:
    """Apply `bundle`, which is an object or the path of a JSON file, to `evidence`, and return the receipt."""
    bundle_data = args["bundle"]
    if isinstance(bundle_data, str):
        try:
            bundle_data = parse_json((await read_bytes(bundle_data, context)).decode())
        except ValueError as error:
            raise NikaError("NIKA-DECIDE-001", f"the bundle `{bundle_data}` is not JSON in UTF-8: {error}") from None
    bundle = load_bundle(bundle_data)
    evidence = resolve_evidence(args["evidence"], bundle)
    dimensions = {
        name: _score_dimension(bundle, dimension, evidence) for name, dimension in bundle.rules.dimensions.items()
    }
    outcome, reason = _determine_outcome(bundle, evidence, dimensions)
    reasons = [reason]
    if outcome != "human_required" and outcome in bundle.governance.never_automatic:
        reasons.append(f"governance.never_automatic lists {outcome} — human_required")
        outcome = "human_required"
    return {
        "decision_receipt_format": 1,
        "outcome": outcome,
        "determination_provenance": reasons,
        "dimensions": dimensions,
        "conflicts": evidence.conflicts,
        "bundle": {"id": bundle.manifest.id, "version": bundle.manifest.version, "digest": bundle.manifest.digest},
        "snapshot": {"t": args["evidence"].get("t"), "digests": evidence.digests, "missing": evidence.missing},
    }


def _score_dimension(bundle: Bundle, dimension: Dimension, evidence: ResolvedEvidence) -> dict[str, Any]:
    bounds = [bundle.compute_contribution(term, evidence.values) for term in dimension.terms]
    contributions = [
        {
            "evidence": term.evidence,
            "transform": term.transform,
            "weight_bp": term.weight_bp,
            "known": term.evidence in evidence.values,
            "contribution": {"lo": low, "hi": high},
        }
        for term, (low, high) in zip(dimension.terms, bounds, strict=True)
    ]
    interval = {"lo": sum(low for low, _ in bounds), "hi": sum(high for _, high in bounds)}
    return {"contributions": contributions, "interval": interval}


def _determine_outcome(
    bundle: Bundle, evidence: ResolvedEvidence, dimensions: dict[str, dict[str, Any]]
) -> tuple[str, str]:
    if any(conflict["required"] for conflict in evidence.conflicts):
        return "human_required", "conflict on a required key forces human_required (Belnap · spec 11)"
    if evidence.snapshot_time and bundle.manifest.valid_until and evidence.snapshot_time > bundle.manifest.valid_until:
        return "human_required", "the snapshot is later than manifest.valid_until — human_required"
    if evidence.missing:
        return "defer", f"missing required evidence {evidence.missing} — abstention is a safety property"
    undecided_reason = ""
    for threshold in bundle.rules.thresholds:
        name, threshold_bp = threshold.dimension, threshold.recommend_gte_bp
        low, high = dimensions[name]["interval"]["lo"], dimensions[name]["interval"]["hi"]
        if low >= threshold_bp:
            reason = f"dimension {name} dominates the threshold (inf {low} >= {threshold_bp} bp)"
            return "recommend", f"{reason} — robust, not point-estimated"
        if high >= threshold_bp and not undecided_reason:
            undecided_reason = (
                f"dimension {name} spans {low} to {high}, across {threshold_bp} bp — "
                "incomparable with the available evidence"
            )
    return "defer", undecided_reason or "no threshold admitted — defer"
