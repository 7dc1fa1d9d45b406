"""Seeing a gate: arrays in, pictures and words out."""

from moe.inspection.account import Account, describe_regions
from moe.inspection.axes import dependence
from moe.inspection.diagnoses import Diagnosis, diagnose
from moe.inspection.figures import (
    error_by_region,
    gate_by_feature,
    prediction_against_truth,
    usage_by_group,
)
from moe.inspection.importance import importance
from moe.inspection.maps import region_map
from moe.inspection.regions import Region
from moe.inspection.rules import Rule, rules
from moe.inspection.view import GateView

__all__ = [
    "Account",
    "Diagnosis",
    "GateView",
    "Region",
    "Rule",
    "dependence",
    "describe_regions",
    "diagnose",
    "error_by_region",
    "gate_by_feature",
    "importance",
    "prediction_against_truth",
    "region_map",
    "rules",
    "usage_by_group",
]
