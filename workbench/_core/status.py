"""The status of a layer, and the severity of a finding."""

from typing import Literal, TypeAlias

Status: TypeAlias = Literal["unchecked", "ok", "imprecise", "fault"]
Severity: TypeAlias = Literal["imprecise", "disputed", "fault"]

ACCUSED = "imprecise", "fault"
# A higher rank is worse.
RANK = {"unchecked": 0, "ok": 1, "imprecise": 2, "disputed": 3, "fault": 4}
