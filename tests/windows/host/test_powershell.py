"""Printed commands, pasted into PowerShell 7 for Linux, whose parser is the same on Windows."""

import random
import subprocess
from pathlib import Path

from harness.formatting import join_powershell_arguments
from tests.processes import TIMEOUT

ARGUMENTS = [
    *(r"C:\Program Files (x86)\a.fmu", r"C:\JRGEN~1\a.csv", r"\\server\c$\Zoë's 模型.toml"),
    *("--define=gain=1e-05", "--input", "-0.5", "1e-10", "1.0", "010", "0x10", "1kb", "2d"),
    *("u[1,2]", "der(x)", "-a.b", "-a:b", "@args", "#1", "1 2 3", "a;b", "%PATH%", "$env:HOME"),
]
CHARACTERS = "ab1 .-=:\\/'\"`$%&|;,(){}[]<>@#!^+‘’‚‛“”„–é"


def test_powershell_passes_each_argument_unchanged():
    generator = random.Random(0)
    arguments = ARGUMENTS + [
        "".join(generator.choices(CHARACTERS, k=generator.randint(1, 6))) for _ in range(2000)
    ]
    command = join_powershell_arguments(["printf", r"%s\n", *arguments])
    Path("paste.ps1").write_text(command, encoding="utf-8")
    output = subprocess.check_output(
        ["pwsh", "-NoProfile", "-NonInteractive", "-File", "paste.ps1"],
        encoding="utf-8",
        timeout=TIMEOUT,
    )
    assert output.splitlines() == arguments
