import json
from itertools import permutations

import pytest
from support.builtins import Builtins

call = Builtins()
SNAPSHOT_TIME = "2030-01-02T00:00:00Z"


def build_refund_bundle():
    """Return a bundle that recommends at 6,000: damage scores 5,000, and each late day 200, up to 20 days."""
    return {
        "decision_bundle_format": 1,
        "manifest": {"id": "refunds", "version": "2.0.0", "valid_until": "2031-01-01T00:00:00Z"},
        "evidence_schema": {
            "damaged": {"type": "bool", "required": True, "sources": ["depot", "driver"], "integrity": "observed"},
            "days_late": {"type": "integer", "ttl": "24h"},
            "postcode": {"type": "integer", "identity": True},
        },
        "transforms": {
            "flag": {"kind": "bucket", "min": 0, "max": 1, "edges": [1], "values": [0, 10000]},
            "days": {"kind": "linear", "min": 0, "max": 20, "scale_bp": 5_000_000},
        },
        "rules": {
            "dimensions": {
                "merit": {
                    "terms": [
                        {"evidence": "damaged", "transform": "flag", "weight_bp": 5000},
                        {"evidence": "days_late", "transform": "days", "weight_bp": 4000, "monotonicity": "increases"},
                    ]
                }
            },
            "thresholds": [{"dimension": "merit", "recommend_gte_bp": 6000}],
        },
        "governance": {},
        "fixtures": [
            {"name": "late", "class": "positive", "evidence": {"damaged": True, "days_late": 9}},
            {"name": "disputed", "class": "contradictory", "evidence": {"damaged": True, "days_late": 0}},
        ],
    }


def build_evidence(key, value, **overrides):
    return {
        "key": key,
        "value": value,
        "source": "depot",
        "integrity": "verified",
        "observed_at": SNAPSHOT_TIME,
    } | overrides


def run_decide(*items, bundle=None, snapshot_time=SNAPSHOT_TIME):
    return call(
        "decide", bundle=bundle or build_refund_bundle(), evidence={"t": snapshot_time, "evidence": list(items)}
    )


DAMAGED = build_evidence("damaged", True)


@pytest.mark.parametrize(
    ("items", "outcome", "interval"),
    [
        ([DAMAGED, build_evidence("days_late", 5)], "recommend", (6000, 6000)),
        ([DAMAGED, build_evidence("days_late", 4)], "defer", (5800, 5800)),
        ([DAMAGED], "defer", (5000, 9000)),
        ([build_evidence("days_late", 20)], "defer", (4000, 9000)),
        ([DAMAGED, build_evidence("days_late", 9, observed_at="2029-12-31T00:00:00Z")], "defer", (5000, 9000)),
        (
            [DAMAGED, build_evidence("days_late", 9, quality={"completeness": "paginated_partial"})],
            "defer",
            (5000, 9000),
        ),
        (
            [DAMAGED, build_evidence("days_late", 9), build_evidence("days_late", 1, source="driver")],
            "defer",
            (5000, 9000),
        ),
        (
            [DAMAGED, build_evidence("days_late", 9), build_evidence("days_late", 1, integrity="observed")],
            "recommend",
            (6800, 6800),
        ),
    ],
)
def test_outcome_depends_only_on_known_evidence(items, outcome, interval):
    for order in permutations(items):
        receipt = run_decide(*order)
        assert (receipt["outcome"], tuple(receipt["dimensions"]["merit"]["interval"].values())) == (outcome, interval)


def test_authoritative_conflict_requires_human():
    receipt = run_decide(
        build_evidence("damaged", False, integrity="authoritative", source="driver", digest="b"),
        build_evidence("damaged", True, integrity="authoritative", digest="a"),
    )
    assert receipt["outcome"] == "human_required"
    assert receipt["conflicts"][0]["witness"] == [
        {"digest": "a", "source": "depot", "value": True},
        {"digest": "b", "source": "driver", "value": False},
    ]


def test_governance_and_expiry_withhold_a_recommendation():
    guarded = build_refund_bundle() | {"governance": {"never_automatic": ["recommend"]}}
    assert run_decide(DAMAGED, build_evidence("days_late", 9), bundle=guarded)["outcome"] == "human_required"
    assert run_decide(DAMAGED, snapshot_time="2032-01-01T00:00:00Z")["outcome"] == "human_required"


def test_bundle_file_requires_read_permit(tmp_path):
    (tmp_path / "rules.json").write_text(json.dumps(build_refund_bundle()), encoding="utf-8-sig")
    args = {"bundle": "rules.json", "evidence": {"t": SNAPSHOT_TIME, "evidence": []}}
    assert Builtins(tmp_path)("decide", **args)["snapshot"]["missing"] == ["damaged"]
    assert "SEC-004" in Builtins(tmp_path, read=[]).get_error("decide", **args)


@pytest.mark.parametrize(
    ("old", "new", "expected_message"),
    [
        ('"weight_bp": 5000', '"weight_bp": 0.5', "basis points"),
        ('"evidence": "damaged"', '"evidence": "damage"', "Did you mean `damaged`?"),
        ('"evidence": "damaged"', '"evidence": "postcode"', "identity key"),
        ('"contradictory"', '"negative"', "no fixture of class"),
        ('"increases"', '"decreases"', "`disputed` and `late` score 5000 and 6800"),
        ('"edges": [1]', '"edges": [1, 2]', "increasing `edges`"),
        ('"24h"', '"soon"', "not a duration"),
        ('"thresholds"', '"threshold"', "unknown field"),
    ],
)
def test_invalid_bundle_is_rejected(old, new, expected_message):
    bundle = json.loads(json.dumps(build_refund_bundle()).replace(old, new))
    failure = call.get_error("decide", bundle=bundle, evidence={"evidence": []})
    assert "DECIDE-001" in failure
    assert expected_message in failure


@pytest.mark.parametrize(
    ("invalid_item", "expected_message"),
    [
        (build_evidence("colour", 1), "declares no key"),
        (build_evidence("damaged", 1), "does not match its type"),
        (build_evidence("damaged", True, source="customer"), "only depot, driver"),
        (build_evidence("damaged", True, integrity="untrusted"), "at least observed"),
        (build_evidence("days_late", 21), "takes 0 to 20"),
        ({"key": "damaged"}, "missing required field"),
    ],
)
def test_evidence_must_match_schema(invalid_item, expected_message):
    failure = call.get_error(
        "decide", bundle=build_refund_bundle(), evidence={"t": SNAPSHOT_TIME, "evidence": [invalid_item]}
    )
    assert "DECIDE-002" in failure
    assert expected_message in failure


def test_expiring_bundle_requires_a_snapshot_time():
    assert "needs `t`" in call.get_error("decide", bundle=build_refund_bundle(), evidence={"evidence": [DAMAGED]})
