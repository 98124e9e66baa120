"""Corrections to the C runtime that OpenModelica compiles into an FMU.

Each is applied only to the models that it concerns, and is then part of their identity.
"""

import re
from dataclasses import dataclass
from pathlib import Path

from specs.errors import UsageError


@dataclass(frozen=True, kw_only=True)
class Patch:
    """Inserts ``code`` after ``anchor`` in ``file``, if the model's C code has ``condition``."""

    condition: str
    file: str
    anchor: str
    code: str
    is_for_parts: bool = False
    """Whether only the part of a system needs it."""


PATCHES = {
    # The runtime announces the next tick only in the call in which a clock ticks. Any other event
    # makes the importer lose it, and the clocked equations stop or run late.
    "clocks": Patch(
        condition=r"nBaseClocks = [1-9]",
        file="fmi-export/fmu2_model_interface.c",
        anchor=r"= handleTimersFMI\(.*\);",
        code="""
LIST *timers = comp->fmuData->simulationInfo->intvlTimers;
nextTimerDefined = timers && listLen(timers) > 0;
if (nextTimerDefined)
  nextTimerActivationTime = ((SYNC_TIMER *) listNodeData(listFirstNode(timers)))->activationTime;
""",
    ),
    # Between events, Newton's method starts from an extrapolation that an FMU never computes. From
    # that zero it fails or jumps to another root. Dynamic state selection always has such a system.
    "nonlinear systems": Patch(
        condition=r"nNonLinearSystems = [1-9]",
        file="simulation/solver/nonlinearSystem.c",
        anchor=r"/\* update non continuous \*/",
        code="""
memcpy(nonlinsys->nlsxExtrapolation, nonlinsys->nlsxOld, nonlinsys->size * sizeof(double));
""",
    ),
    # If the start value already solves the system, the solver returns its previous result, which
    # is zero at first. That is the usual case after initialisation.
    "algebraic loops": Patch(
        condition=r"nNonLinearSystems = [1-9]",
        file="simulation/solver/nonlinearSolverHomotopy.c",
        anchor=r"(?s)/\* Try to get out of here!!! \*/.*?\{",
        code="""
vecCopy(homotopyData->n, homotopyData->x0, homotopyData->x);
""",
    ),
    # Reading a variable advances the delay lines, and discards what is older than the delay. In a
    # system, outputs are also read at trial points. Completed steps and events still advance them.
    "delays": Patch(
        condition=r"n(DelayExpressions|SpatialDistributions) = [1-9]",
        file="fmi-export/fmu2_model_interface.c",
        anchor=r"(?s)fmi2Status updateIfNeeded\(.*?output_function\([^;]*;",
        code="""
if (comp->state == model_state_me_continuous_time_mode) storePreValues(comp->fmuData);
}
if (!(comp->state & (model_state_me_continuous_time_mode | model_state_initialization_mode))) {
""",
        is_for_parts=True,
    ),
}

# omc generates and compiles in one call. CMake runs a toolchain file between the two.
_TOOLCHAIN = """\
file(GLOB_RECURSE patched RELATIVE "${CMAKE_CURRENT_LIST_DIR}" "${CMAKE_CURRENT_LIST_DIR}/*.c")
foreach(name IN LISTS patched)
  if(EXISTS "${CMAKE_SOURCE_DIR}/${name}")
    file(COPY_FILE "${CMAKE_CURRENT_LIST_DIR}/${name}" "${CMAKE_SOURCE_DIR}/${name}")
  endif()
endforeach()
"""


def select_patches(sources: Path, is_part: bool) -> list[str]:
    """The keys of the ``PATCHES`` that the generated code in ``sources`` needs."""
    code = (sources / "model.c").read_text(encoding="utf-8", errors="replace")
    patches = {name: patch for name, patch in PATCHES.items() if is_part or not patch.is_for_parts}
    return [name for name, patch in patches.items() if re.search(patch.condition, code)]


def prepare_patches(names: list[str], sources: Path, output_directory: Path) -> dict[str, str]:
    """Write patched copies of the runtime in ``sources`` to ``output_directory``.
    Returns the environment variables that make the next build use them."""
    if not names:
        return {}
    for name in names:
        patch = PATCHES[name]
        original, patched = sources / patch.file, output_directory / patch.file
        current = patched if patched.is_file() else original  # Two patches may share a file.
        text = current.read_text(encoding="latin-1") if current.is_file() else ""
        anchor = re.search(patch.anchor, text)
        if anchor is None:
            raise UsageError(
                f"The model has {name}, which OpenModelica's FMUs simulate incorrectly, and the "
                "correction does not fit this version of omc. Use OpenModelica 1.26."
            )
        patched.parent.mkdir(parents=True, exist_ok=True)
        patched.write_text(text[: anchor.end()] + patch.code + text[anchor.end() :], "latin-1")
    toolchain = output_directory / "toolchain.cmake"
    toolchain.write_text(_TOOLCHAIN, encoding="utf-8")
    return {"CMAKE_TOOLCHAIN_FILE": toolchain.as_posix()}
