"""Test FMUs with internal signals of every role."""

import re

from tests.fmu_builder import build_fmu, declare_derivative, declare_input, declare_output
from tests.fmus.strict_fmu import build_strict_fmu

LOCAL = {"causality": "local"}
STATE = LOCAL | {"initial": "exact", "start": 0}
CONTROLLER = {
    "u": declare_input(0),
    "y": declare_output(),
    "level": STATE,
    "rate": declare_derivative("level"),
    "demand": LOCAL,
    "limited": LOCAL,
    "opposite": LOCAL,
    "same_address": LOCAL | {"valueReference": 4},
    "offset": LOCAL,
    "undefined": LOCAL,
    "gain": LOCAL | {"variability": "constant", "start": 2},
    "held": STATE | {"variability": "discrete"},
    "is_high": STATE | {"type": "Boolean"},
    "is_low": STATE | {"type": "Boolean"},
    "distance": LOCAL,
}
EQUATIONS = """demand = u + level * level; limited = fmin(demand, 10); opposite = -demand;
offset = 7; undefined = NAN; distance = level - 0.6; rate = u; y = 3 * level; is_low = !is_high;"""
# The sampler has a period of 0.25 s.
EVENT = """if (t >= spare[0] / 4 - 1e-9) held = level, spare[0]++;
next = spare[0] / 4; is_high = level > 0.6;"""
DEPENDENCIES = {"y": "level", "rate": "u", "distance": "level"}


def set_dependencies(xml, variables, dependencies, version=2):
    """``dependencies`` maps an unknown to variable names, or other tokens that are kept."""
    keys = {name: str(index) for index, name in enumerate(variables, version == 2)}
    tag = "Unknown index" if version == 2 else r"(?:Output|\w+Derivative|EventIndicator) \w+"
    declared = {
        keys[name]: " ".join(keys.get(token, token) for token in text.split())
        for name, text in dependencies.items()
    }
    return re.sub(
        rf'<{tag}="(\d+)"',
        lambda match: (
            match[0] + f' dependencies="{declared.get(match[1])}"' * (match[1] in declared)
        ),
        xml,
    )


def build_controller(
    path, version=2, kind="me", dependencies=DEPENDENCIES, transform_xml=str, on_get=""
):
    """An integrator with a limiter, a sampler and the event indicator ``level - 0.6``."""

    def transform_description(xml):
        if version == 3:
            indicator = f'<EventIndicator valueReference="{[*CONTROLLER].index("distance")}"/>'
            xml = xml.replace("</ModelStructure>", f"{indicator}</ModelStructure>")
        return transform_xml(set_dependencies(xml, CONTROLLER, dependencies, version))

    return build_fmu(
        path,
        CONTROLLER,
        version=version,
        kind=kind,
        indicator_count=1,
        transform_xml=transform_description,
        transform_api=lambda api: api.replace(
            "GetEventIndicators(void *c, double *x, size_t n) {",
            "GetEventIndicators(void *c, double *x, size_t n) { x[0] = ME->v[2] - 0.6;",
        ),
        rates=EQUATIONS,
        on_get=EQUATIONS + on_get,
        event=EVENT,
        step=f"level += h * u; t += h; {EVENT}",
    )


def build_chain(path, cell_count):
    """Cell ``i`` has the state ``x<i>``, which follows ``x<i-1>``, and the local ``loss<i>``.

    The output ``y`` reads the middle cell, so later cells cannot reach it.
    """
    variables = {"u": declare_input(0), "y": declare_output()}
    dependencies = {"y": f"x{cell_count // 2}"}
    for i in range(cell_count):
        variables[f"x{i}"] = STATE | {"start": i + 1}
        variables |= {f"dx{i}": declare_derivative(f"x{i}"), f"loss{i}": LOCAL}
        dependencies[f"dx{i}"] = f"x{i} x{i - 1}" if i else "x0 u"
    equations = f"""for (int i = 2; i < SLOTS; i += 3)
        m->v[i + 2] = m->v[i] / 7, m->v[i + 1] = m->v[i > 2 ? i - 3 : 0] - m->v[i + 2];
    y = x{cell_count // 2};"""
    return build_strict_fmu(
        path,
        variables,
        kind="me",
        transform_xml=lambda xml: set_dependencies(xml, variables, dependencies),
        rates=equations,
        on_get=equations,
    )
