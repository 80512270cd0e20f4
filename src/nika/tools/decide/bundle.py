"""The model of a decision bundle, and its validation."""

from bisect import bisect_right
from datetime import datetime
from itertools import pairwise
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from nika.catalog.formatting import format_suggestion
from nika.errors import NikaError
from nika.language.durations import parse_duration
from nika.language.type_parser import parse_type
from nika.language.types import find_type_mismatch
from nika.language.values import to_sorted_json

ONE_HUNDRED_PERCENT = 10_000  # in basis points

Integrity = Literal["untrusted", "observed", "verified", "authoritative"]
Outcome = Literal["recommend", "defer", "human_required", "opted_out", "overridden"]
Timestamp = Annotated[datetime, Meta(tz=True)]


class Manifest(Struct, frozen=True):
    id: str
    version: str
    valid_until: Timestamp | None = None
    digest: str | None = None


class EvidenceKey(Struct, frozen=True):
    """The declaration of one key in `evidence_schema`."""

    type: Any
    required: bool = False
    sources: list[str] | None = None  # None: any
    integrity: Integrity = "untrusted"
    identity: bool = False
    ttl: int | str | None = None  # seconds, or a duration

    @property
    def ttl_seconds(self) -> float | None:
        return parse_duration(self.ttl) if isinstance(self.ttl, str) else self.ttl


class Clamp(Struct, frozen=True, tag_field="kind", tag="clamp"):
    min: int
    max: int

    def apply(self, value: int) -> int:
        return min(max(value, self.min), self.max)

    def get_extreme_outputs(self) -> list[int]:
        """Return outputs that include the minimum and the maximum over all inputs."""
        return [self.apply(self.min), self.apply(self.max)]


class Linear(Clamp, frozen=True, tag="linear"):
    scale_bp: int
    offset: int = 0

    def apply(self, value: int) -> int:
        return value * self.scale_bp // ONE_HUNDRED_PERCENT + self.offset


class Bucket(Clamp, frozen=True, tag="bucket"):
    edges: list[int]
    values: list[int]

    def apply(self, value: int) -> int:
        return self.values[bisect_right(self.edges, value)]

    def get_extreme_outputs(self) -> list[int]:
        return self.values[bisect_right(self.edges, self.min) : bisect_right(self.edges, self.max) + 1]


class Term(Struct, frozen=True):
    evidence: str
    transform: str
    weight_bp: int
    monotonicity: Literal["increases", "decreases", "none"] = "none"


class Dimension(Struct, frozen=True):
    terms: list[Term]


class Threshold(Struct, frozen=True):
    dimension: str
    recommend_gte_bp: int


class Rules(Struct, frozen=True, forbid_unknown_fields=True):  # an unknown rule must not be ignored
    dimensions: dict[str, Dimension]
    thresholds: list[Threshold] = []


class Governance(Struct, frozen=True):
    never_automatic: list[Outcome] = []


class Fixture(Struct, frozen=True, rename={"kind": "class"}):
    name: str
    kind: Literal["positive", "negative", "ambiguous", "contradictory", "adversarial"]
    evidence: dict[str, Any]


class Bundle(Struct, frozen=True):
    decision_bundle_format: Literal[1]
    manifest: Manifest
    evidence_schema: dict[str, EvidenceKey]
    transforms: dict[str, Clamp | Linear | Bucket]
    rules: Rules
    governance: Governance
    fixtures: list[Fixture]

    def compute_contribution(self, term: Term, values: dict[str, Any]) -> tuple[int, int]:
        """Return the minimum and maximum of `term`. Unknown evidence spans the transform's whole output range."""
        transform = self.transforms[term.transform]
        outputs = (
            [transform.apply(int(values[term.evidence]))]
            if term.evidence in values
            else transform.get_extreme_outputs()
        )
        weighted = [output * term.weight_bp // ONE_HUNDRED_PERCENT for output in outputs]
        return min(weighted), max(weighted)

    def find_unusable_value(self, values: dict[str, Any]) -> str | None:
        """Return why a rule cannot use one of `values`, or None if all are usable."""
        for dimension in self.rules.dimensions.values():
            for term in dimension.terms:
                if term.evidence not in values:
                    continue
                value, transform = values[term.evidence], self.transforms[term.transform]
                if not isinstance(value, int):
                    return f"`{term.evidence}` is used by a rule, so it must be an integer or a boolean"
                if type(transform) is not Clamp and not transform.min <= value <= transform.max:
                    return f"`{term.evidence}` is {value}; `{term.transform}` takes {transform.min} to {transform.max}"
        return None


def _build_error(reason: str) -> NikaError:
    return NikaError("NIKA-DECIDE-001", f"the bundle is invalid: {reason}")


def load_bundle(data: Any) -> Bundle:
    """Convert `data` to a Bundle, and validate it. Raises NIKA-DECIDE-001."""
    try:
        bundle = msgspec.convert(data, Bundle)
    except msgspec.ValidationError as error:
        advice = ". Use integer basis points: 87.35% is 8735" if "got `float`" in str(error) else ""
        raise _build_error(f"{error}{advice}") from None
    _check_declarations(bundle)
    _check_rules(bundle)
    _check_fixtures(bundle)
    return bundle


def _check_declarations(bundle: Bundle) -> None:
    for name, key in bundle.evidence_schema.items():
        try:
            parse_type(key.type)
            if (key.ttl_seconds or 0) < 0:
                raise ValueError("`ttl` is negative")
        except (NikaError, ValueError) as error:
            raise _build_error(f"in the evidence key `{name}`, {error.args[-1]}") from None
    for name, transform in bundle.transforms.items():
        if transform.min > transform.max:
            raise _build_error(f"the `min` of the transform `{name}` is above its `max`")
        if isinstance(transform, Bucket) and (
            len(transform.values) != len(transform.edges) + 1 or transform.edges != sorted(set(transform.edges))
        ):
            raise _build_error(
                f"the bucket `{name}` needs increasing `edges`, and one more entry in `values` than in `edges`"
            )


def _check_declared(name: str, declared: dict[str, Any], section: str) -> None:
    if name not in declared:
        raise _build_error(f"`{name}` is used, but is not in `{section}`.{format_suggestion(name, declared)}")


def _check_rules(bundle: Bundle) -> None:
    for name, dimension in bundle.rules.dimensions.items():
        for term in dimension.terms:
            _check_declared(term.evidence, bundle.evidence_schema, "evidence_schema")
            _check_declared(term.transform, bundle.transforms, "transforms")
            if bundle.evidence_schema[term.evidence].identity:
                raise _build_error(f"`{term.evidence}` is an identity key, so it may not count towards `{name}`")
    for threshold in bundle.rules.thresholds:
        _check_declared(threshold.dimension, bundle.rules.dimensions, "rules.dimensions")


def _check_fixtures(bundle: Bundle) -> None:
    if not any(fixture.kind == "contradictory" for fixture in bundle.fixtures):
        raise _build_error("it has no fixture of class `contradictory`")
    for fixture in bundle.fixtures:
        for key, value in fixture.evidence.items():
            _check_declared(key, bundle.evidence_schema, "evidence_schema")
            if reason := find_type_mismatch(value, parse_type(bundle.evidence_schema[key].type)):
                raise _build_error(f"`{key}` of the fixture `{fixture.name}` does not match its type: {reason}")
        if reason := bundle.find_unusable_value(fixture.evidence):
            raise _build_error(f"in the fixture `{fixture.name}`, {reason}")
    for name, dimension in bundle.rules.dimensions.items():
        for term in dimension.terms:
            if term.monotonicity != "none":
                _check_monotonic(bundle, name, term)


def _check_monotonic(bundle: Bundle, dimension: str, term: Term) -> None:
    """Check the direction of the score among fixtures that differ only in the evidence of `term`."""
    terms = bundle.rules.dimensions[dimension].terms
    groups: dict[bytes, list[tuple[int, int, str]]] = {}
    for fixture in bundle.fixtures:
        if term.evidence in fixture.evidence:
            other_values = [
                fixture.evidence.get(other_term.evidence)
                for other_term in terms
                if other_term.evidence != term.evidence
            ]
            score = sum(bundle.compute_contribution(other_term, fixture.evidence)[0] for other_term in terms)
            groups.setdefault(to_sorted_json(other_values), []).append(
                (fixture.evidence[term.evidence], score, fixture.name)
            )
    direction = 1 if term.monotonicity == "increases" else -1
    for group in groups.values():
        for (_, low, low_name), (_, high, high_name) in pairwise(sorted(group)):
            if (high - low) * direction < 0:
                raise _build_error(
                    f"it says that `{dimension}` {term.monotonicity} with `{term.evidence}`, "
                    f"but the fixtures `{low_name}` and `{high_name}` score {low} and {high}"
                )
