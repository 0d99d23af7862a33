"""Checks the profile that a runtime declares."""

from typing import Any

from .._core.errors import WorkbenchError, choices
from .._core.profile import DeviceProfile, WeightScheme
from .._io.records import read_record


def declared_profile(device: str, declared: Any) -> DeviceProfile:
    """Return the profile for the runtime's attribute `profile`, a dict of JSON values, or raise."""
    way_out = "docs/plugins.md lists its fields."
    try:
        profile, _ = read_record(DeviceProfile, {"name": device} | declared)
    except TypeError as error:
        raise WorkbenchError(f"The profile of {device!r} is no dict of valid fields: {error}. {way_out}") from error
    for kind, given in ((DeviceProfile, declared), *((WeightScheme, row) for row in declared.get("weights", ()))):
        for key in given.keys() - kind.__annotations__.keys():
            raise WorkbenchError(
                f"The profile of {device!r} has no field {key!r}. {choices(key, kind.__annotations__)}"
            )
    limits = {
        "rare_share lies from 0 to 0.5": 0 <= profile.rare_share <= 0.5,
        "rare_steps is 1 or more": profile.rare_steps >= 1,
        "each leeway is 1 or more": all(factor >= 1 for factor in profile.leeway.values()),
    }
    for rule in (rule for rule, holds in limits.items() if not holds):
        raise WorkbenchError(f"The profile of {device!r} breaks a rule: {rule}. {way_out}")
    return profile
