"""Reads the XML of packages, connections and parameters, hiding namespaces and differences between releases."""

import re
from pathlib import Path
from typing import TypeAlias

from lxml import etree

from file_etl.errors import BadFile, explained

Element: TypeAlias = etree._Element
REDIRECT, IGNORE = "RedirectRow", "IgnoreFailure"  # what may be done with a row that fails
_CLASSES_OF_2012 = {
    "D23FD76B": "FlatFileSource", "8C084929": "ExcelSource", "4ADA7EAA": "OLEDBDestination",
    "8DA75FED": "FlatFileDestination", "62B1106C": "DataConvert", "49928E82": "DerivedColumn", "671046B0": "Lookup",
    "7F88F654": "ConditionalSplit", "EC139FBC": "Multicast", "E2697D8C": "RowCount", "5B1A3FF5": "Sort",
    "B594E9A8": "UnionAll", "165A526D": "OLEDBSource", "5918251B": "Pipeline",
}  # fmt: skip
_SAME = {"dataconversion": "dataconvert", "scriptcomponenthost": "scriptcomponent", "slowlychangingdimension": "scd"}


def read_xml(path: Path) -> Element:
    parser = etree.XMLParser(
        resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True, huge_tree=True
    )
    try:
        root = etree.fromstring(path.read_bytes(), parser)
    except (OSError, etree.XMLSyntaxError) as error:
        raise BadFile(f"{path.name} cannot be read: {explained(error)}") from None
    for element in root.iter(etree.Element):
        element.tag = etree.QName(element).localname
        for key in element.keys():  # noqa: SIM118
            element.set(etree.QName(key).localname, element.attrib.pop(key))
    return root


def name_of(element: Element) -> str:
    names = (element.get(key) for key in ("ObjectName", "name", "cachedName", "EventName"))
    return next(filter(None, names), None) or name_in(element.get("refId") or str(element.tag))


def name_in(lineage: str) -> str:
    """Returns the name in the last brackets of a lineage id."""
    return lineage.rpartition("[")[2].rstrip("]")


def kind_of(element: Element) -> str:
    """Returns the kind of a task or component, such as `flatfilesource`.

    Releases of SSIS write it as a name, a .NET class or a GUID.
    """
    written = property_of(element, "UserComponentTypeName") or element.get("componentClassID")
    written = written or element.get("ExecutableType") or element.get("CreationName") or ""
    if written.startswith("{"):
        written = _CLASSES_OF_2012.get(written[1:9].upper()) or element.get("contactInfo", "").partition(";")[0]
    words = [word for word in re.split("[.:]", written.partition(",")[0]) if not word.isdecimal()]
    kind = re.sub(r"\W", "", words[-1] if words else "").lower()
    return _SAME.get(kind, kind)


def property_of(element: Element, name: str) -> str:
    """Returns a property of a component, an output or a column, or "" if it has none of that name."""
    return next((own.text or "" for own in element.iterfind("properties/property") if own.get("name") == name), "")


def data_of(element: Element) -> Element:
    """Returns the element that holds a task's or a connection's own settings."""
    return next(element.iterfind("ObjectData/*"), etree.Element("none"))


def is_true(text: str | None) -> bool:
    return (text or "").lower() in ("true", "-1", "1")


def number(text: str | None) -> int:
    """Parses an integer. Returns 0 for anything else."""
    return int(text) if text and re.fullmatch(r"-?\d{1,9}", text) else 0


def unescaped(text: str | None) -> str:
    return re.sub(r"_x([0-9A-Fa-f]{4})_", lambda found: chr(int(found[1], 16)), text or "")


def lineage_id(text: str | None) -> str:
    return (text or "").removeprefix("#{").removesuffix("}")


def lineage_of(column: Element) -> str:
    return column.get("lineageId") or column.get("refId", "")


def ancestry(element: Element) -> list[Element]:
    """Returns the element, then the tasks, containers and event handlers around it, innermost first."""
    return [element, *element.iterancestors("Executable", "EventHandler")]


def outputs_of(component: Element) -> list[Element]:
    """Returns the component's outputs, except error outputs."""
    return [output for output in component.iterfind("outputs/output") if not is_true(output.get("isErrorOut"))]


def output_columns(component: Element) -> list[Element]:
    return [column for output in outputs_of(component) for column in output.iterfind("outputColumns/outputColumn")]


def input_columns(component: Element) -> list[Element]:
    return component.findall("inputs/input/inputColumns/inputColumn")
