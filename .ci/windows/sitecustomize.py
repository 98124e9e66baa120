"""Wine 8 aborts a process that calls CopyFile2. Without it, shutil copies in Python."""

import _winapi

del _winapi.CopyFile2
