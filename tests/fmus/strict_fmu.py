"""Builds test FMUs that enforce the calling sequences of FMI 1, 2 and 3.

An illegal call returns an error, and is logged to the file that FMU_NOTES names.
"""

import re

from tests import fmu_builder

ACTIVE = "EVENT CONTINUOUS STEP"
ALIVE = f"INSTANTIATED INITIALIZATION {ACTIVE} FINISHED FAILED"
# By function, without its prefix: the states that allow it, and the state that follows.
TRANSITIONS = {
    "SetDebugLogging": (ALIVE, None),
    "SetupExperiment": ("INSTANTIATED", None),
    "EnterInitializationMode": ("INSTANTIATED", "INITIALIZATION"),
    "ExitInitializationMode": ("INITIALIZATION", "(starts_in_event_mode ? EVENT : STEP)"),
    "InitializeSlave": ("INSTANTIATED", "STEP"),
    "Get(Interval|Shift)Decimal": ("INITIALIZATION", None),
    "[GS]etClock": ("EVENT", None),
    "Get(Real|Integer|Boolean|Float64|Int32)": (f"INITIALIZATION {ACTIVE} FINISHED", None),
    "Set(Real|Float64)": (f"INSTANTIATED INITIALIZATION {ACTIVE}", None),
    "Set(Integer|Boolean|Int32)": ("INSTANTIATED INITIALIZATION EVENT STEP", None),
    "EnterEventMode": ("CONTINUOUS STEP", "EVENT"),
    "(New|Update)DiscreteStates": ("EVENT", None),
    "EnterContinuousTimeMode": ("EVENT", "CONTINUOUS"),
    "EnterStepMode": ("EVENT", "STEP"),
    "SetTime|SetContinuousStates|CompletedIntegratorStep": ("CONTINUOUS", None),
    "Get(ContinuousState)?Derivatives|GetEventIndicators|Get(NominalsOf)?ContinuousStates": (
        "INITIALIZATION EVENT CONTINUOUS",
        None,
    ),
    "DoStep": ("STEP", None),
    "Terminate(Slave)?": (ACTIVE, "FINISHED"),
    "Reset(Slave)?": (ALIVE, "INSTANTIATED"),
}
# By function: a C condition that must also hold, which may update the state of the checks.
CONDITIONS = {
    "Get(Real|Integer|Boolean|Float64|Int32)": "!has_unapplied_inputs",
    "Set(Real|Integer|Boolean|Float64|Int32)": "(has_unapplied_inputs = state == STEP, 1)",
    "DoStep": "(has_unapplied_inputs = 0, h > 0 && fabs(t - ME->t) < 1e-9)",
    "(New|Update)DiscreteStates": "(is_updated = 1)",
    "SetClock": "!(is_updated = 0)",
    "EnterEventMode": "(min_time = ME->t, is_updated = has_unapplied_inputs = 0, 1)",
    "EnterContinuousTimeMode|EnterStepMode": "is_updated",
    "SetTime": "t >= min_time",
    "CompletedIntegratorStep": "(min_time = ME->t, 1)",
}
STATE_MACHINE = r"""
enum { INSTANTIATED = 1, INITIALIZATION = 2, EVENT = 4, CONTINUOUS = 8, STEP = 16, FINISHED = 32,
       FAILED = 64, CORRUPT = 128 };
static int state = INSTANTIATED, has_unapplied_inputs, is_updated;
static const int starts_in_event_mode = %d;
static double min_time;
static int reject_call(const char *name) { note(name); state = FAILED; return ERROR; }
static int track_status(int status) {
    if (status >= ERROR) state = status == ERROR ? FAILED : CORRUPT;
    return status;
}
"""


def _find_rule(rules, name):
    return next((rule for pattern, rule in rules.items() if re.fullmatch(pattern, name)), None)


def _wrap_function(match):
    result_type, symbol, name, parameters = match.groups()
    transition = _find_rule(TRANSITIONS, name)
    is_unsupported = match.string.startswith(" { return ERROR; }", match.end())
    if transition is None or is_unsupported:
        return match[0]
    allowed_states, next_state = transition
    declarations = parameters.replace("REFS", "void *c, const unsigned *r, size_t n").split(",")
    arguments = ", ".join(re.findall(r"\w+", declaration)[-1] for declaration in declarations)
    condition = _find_rule(CONDITIONS, name) or "1"
    return f"""static int unchecked_{name}({parameters});
{result_type} {symbol}({parameters}) {{
    if (!(state & ({allowed_states.replace(" ", "|")})) || !({condition}))
        return reject_call("illegal call of {name}");
    state = {next_state or "state"};
    return track_status(unchecked_{name}({arguments}));
}}
static int unchecked_{name}({parameters})"""


def build_strict_fmu(path, variables, *, kind="cs", flags="", **arguments):
    """Like ``build_fmu``. The state is static, so it also fails if static data is not reset."""

    def add_checks(api):
        definition = r"^(int|fmi\dStatus) ((?:M_fmi|fmi\d)(\w+))\(([^)]*)\)"
        wrapped = re.sub(definition, _wrap_function, api, flags=re.MULTILINE)
        return STATE_MACHINE % (kind == "me" or "hasEventMode" in flags) + wrapped

    return fmu_builder.build_fmu(
        path, variables, kind=kind, flags=flags, transform_api=add_checks, **arguments
    )
