"""Describes in words the values and shapes over which a variable is searched."""

from specs.inputs.schema import Input, Parameter

MAX_LISTED_VALUES = 8
_UNITS = {"time": " s", "duration": " s", "frequency": " Hz", "size": ""}


def describe_variable(entry: Parameter) -> str:
    """Return a phrase such as "0 to 1 in 12 constant segments"."""
    text = _describe_values(entry)
    if not isinstance(entry, Input):
        return text
    if entry.disturbance is not None:
        return f"{text} plus a disturbance of {describe_variable(entry.disturbance)}"
    if kind := entry.addend_key:
        settings = (f"{k} {format_range(*bounds)}{_UNITS[k]}" for k, bounds in getattr(entry, kind))
        return f"{text} plus a {kind} with {', '.join(settings)}"
    plural = "s" * (entry.segment_count > 1)
    text += f" in {entry.segment_count} {entry.shape} segment{plural}"
    text += " with searched switch times" * (entry.switch_times == "searched")
    return text + (f", at most {entry.max_rate:g} per second" if entry.max_rate else "")


def format_range(low: float, high: float) -> str:
    """Return "low to high" with six significant digits, or one number if both are equal."""
    return " to ".join(dict.fromkeys([f"{low:g}", f"{high:g}"]))


def _describe_values(entry: Parameter) -> str:
    if entry.range is not None:
        return "integers from " * entry.integer + format_range(*entry.range)
    if entry.values is not None:
        if len(entry.values) > MAX_LISTED_VALUES:
            bounds = format_range(min(entry.values), max(entry.values))
            return f"{len(entry.values)} values from {bounds}"
        return " or ".join(f"{value:g}" for value in entry.values)
    return getattr(entry, "file", None) or f"{entry.value or 0:g}"
