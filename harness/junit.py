"""JUnit XML, as CI systems read it."""

import re
from collections.abc import Iterable, Sequence
from typing import Literal
from xml.etree import ElementTree

type JunitCase = tuple[str, Literal["failure", "error"] | None, str, Sequence[str]]
"""Name, outcome (None for a pass), message, and further lines."""


def format_junit(suite_name: str, cases: Iterable[JunitCase], seconds: float = 0.0) -> str:
    """Return an XML document with one test suite of ``cases`` that took ``seconds``."""
    suites = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(suites, "testsuite", name=suite_name, time=f"{seconds:.3f}")
    for name, outcome, message, details in cases:
        element = ElementTree.SubElement(suite, "testcase", classname=suite_name, name=name)
        if outcome:  # GitLab shows only the element's text.
            text = "\n".join([message, *details])
            ElementTree.SubElement(element, outcome, message=message).text = text
    for key, path in (("tests", "*"), ("failures", "*/failure"), ("errors", "*/error")):
        suite.set(key, str(len(suite.findall(path))))
    ElementTree.indent(suites)
    text = ElementTree.tostring(suites, encoding="utf-8", xml_declaration=True).decode()
    return re.sub("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]", "\ufffd", text)  # Not in XML 1.0.
