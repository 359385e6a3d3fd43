"""What a task can see: variables, parameters and connections, and the properties that expressions set."""

import re
from dataclasses import dataclass, field
from decimal import Decimal, InvalidOperation
from pathlib import Path

from file_etl.authoring.ssis import stand_ins
from file_etl.authoring.ssis.evaluate import Evaluator, Now, Result
from file_etl.authoring.ssis.package import (
    Element,
    ancestry,
    data_of,
    is_true,
    kind_of,
    name_of,
    number,
    property_of,
    read_xml,
)
from file_etl.authoring.ssis.report import Unsupported
from file_etl.authoring.ssis.syntax import Column, Literal, Node, Variable, parse
from file_etl.config.columns import snake_case

_SECRET = re.compile(r"passw(or)?d|passphrase|pwd|secret|credential|(^|_)(pass|pw|token|api_?key)($|_)")
# A package numbers types as COM does, and a project as .NET does.
_TYPES = {
    "COM": {"text": (8,), "boolean": (11,), "number": (2, 3, 4, 5, 6, 14, *range(16, 22))},
    ".NET": {"text": (18,), "boolean": (3,), "number": tuple(range(5, 16))},
}
START_TIMES = ("StartTime", "ContainerStartTime")


@dataclass
class Project:
    connections: list[Element] = field(default_factory=list)
    parameters: list[Element] = field(default_factory=list)

    @classmethod
    def read(cls, folder: Path) -> "Project":
        roots = [read_xml(path) for path in sorted(folder.iterdir()) if path.suffix.lower() in (".conmgr", ".params")]
        connections = [root for root in roots if root.tag == "ConnectionManager"]
        return cls(connections, [own for root in roots for own in root.iterfind("Parameter")])


class Scope:
    def __init__(self, package: Element, project: Project) -> None:
        self.package = package
        self.project = project
        self.heeded: set[Element] = set()  # the property expressions that have been taken into account
        self.used: set[Element] = set()  # the connections that have been looked up
        self._setters = _setters(package)
        self._results: dict[tuple[str, Element, bool], Result] = {}

    def connection(self, reference: str | None) -> Element:
        own = [*self.package.iterfind("ConnectionManagers/ConnectionManager"), *self.project.connections]
        for connection in own:
            name = name_of(connection)
            names = connection.get("refId"), connection.get("DTSID"), name, f"Project.ConnectionManagers[{name}]"
            if reference and reference.removesuffix(":external") in names:
                self.used.add(connection)
                return connection
        raise Unsupported(
            f"its connection {reference or ''} is neither in the package nor in a .conmgr file beside it."
        )

    def connection_of(self, component: Element) -> Element:
        return self.connection(reference_of(component))

    def setting(self, owner: Element, name: str, saved: str | None, task: Element, any_day: bool = False) -> str:
        """Returns a property's value when the task runs: the result of its expression, or else `saved`."""
        for expression in owner.iterfind("PropertyExpression"):
            if expression.get("Name") == name:
                self.heeded.add(expression)
                return _text(self.value(parse(expression.text or ""), task, any_day))
        return saved or ""

    def connection_string(self, connection: Element, task: Element, any_day: bool = False) -> str:
        return self.setting(connection, "ConnectionString", data_of(connection).get("ConnectionString"), task, any_day)

    def of_component(self, component: Element, name: str) -> str:
        """Returns a component's property. The expression that sets it, if any, belongs to the data flow task."""
        task = ancestry(component)[1]
        return self.setting(task, f"[{name_of(component)}].[{name}]", property_of(component, name), task)

    def text(self, variable: str, task: Element, any_day: bool = False) -> str:
        """Returns a variable's value as text."""
        return _text(self.value(Variable(variable), task, any_day))

    def value(self, node: Node, task: Element, any_day: bool = False) -> Result:
        def known(own: Variable | Column) -> Result:
            if isinstance(own, Column):
                raise Unsupported(f"an expression names the column {own.name}, where there are none.")
            if (key := (own.name, task, any_day)) not in self._results:
                self._results[key] = self._variable(own.name, task, any_day)
            return self._results[key]

        return Evaluator(known, any_day).value(node)

    def _variable(self, name: str, task: Element, any_day: bool) -> Result:
        if name.removeprefix("System::") in START_TIMES:
            return Now()
        for loop in loops_around(task):
            if any(is_same(name, own.get("VariableName")) for own in loop.iterfind("ForEachVariableMappings/*")):
                return self._looped(loop)
        return self.value(self.definition(name, task), task, any_day)

    def definition(self, name: str, task: Element) -> Node:
        """Returns the expression or saved value of a variable or parameter. Raises if a task sets it."""
        if setter := next((own for set_name, own in self._setters if is_same(name, set_name)), None):
            raise Unsupported(f"the variable {name} is set while the package runs, by {setter}.")
        if name == "System::PackageName":
            return Literal(name_of(self.package))
        for own in self.project.parameters:
            if name == f"$Project::{own.get('Name')}":
                given = {one.get("Name"): one.text for one in own.iterfind("Properties/Property")}
                return _saved(name, given.get("Value"), ".NET", given.get("DataType"), given.get("Sensitive"))
        for own in self.package.iterfind("PackageParameters/PackageParameter"):
            if name == f"$Package::{name_of(own)}":
                return _saved(name, own.findtext("Property"), "COM", own.get("DataType"), own.get("Sensitive"))
        for own in (one for container in ancestry(task) for one in container.iterfind("Variables/Variable")):
            if is_same(name, f"{own.get('Namespace', 'User')}::{name_of(own)}"):
                if is_true(own.get("EvaluateAsExpression")):
                    return parse(own.get("Expression", ""))
                saved = next(own.iterfind("VariableValue"), own)
                return _saved(name, saved.text, "COM", saved.get("DataType"), None)
        raise Unsupported(f"the variable {name} has no counterpart, or is not in the package or its project.")

    def enumerated(self, loop: Element, name: str, saved_as: str) -> str:
        """Returns a property of a Foreach File loop. Expressions call it `name`, and the XML `saved_as`."""
        enumerator = loop.find("ForEachEnumerator")
        if enumerator is None or not (saved := list(enumerator.iter("FEFEProperty"))):
            raise Unsupported(f"{name_of(loop)} loops over something else than files.")
        text = next((own.get(saved_as) for own in saved if own.get(saved_as) is not None), None)
        return self.setting(enumerator, name, text, ancestry(loop)[1], any_day=True).strip('"')

    def looped_file(self, loop: Element) -> tuple[str, str]:
        """Returns the folder of a loop's current file, and the file's name written in stand-ins."""
        extension = re.search(r"\.\w+$", self.enumerated(loop, "FileSpec", "FileSpec"))
        folder = self.enumerated(loop, "Directory", "Folder").rstrip("\\")
        return folder, stand_ins.STEM + (extension[0] if extension else stand_ins.EXTENSION)

    def _looped(self, loop: Element) -> str:
        """Returns what a loop puts in its variable: the file's path, name or stem, written in stand-ins."""
        folder, name = self.looped_file(loop)
        form = number(self.enumerated(loop, "FileNameRetrieval", "FileNameRetrievalType"))
        return {1: name, 2: stand_ins.STEM}.get(form, f"{folder}\\{name}")


def reference_of(component: Element) -> str | None:
    """Returns what a component's connection is known by."""
    own = next(component.iterfind("connections/connection"), component)
    return own.get("connectionManagerRefId") or own.get("connectionManagerID")


def loops_around(task: Element) -> list[Element]:
    return [own for own in ancestry(task) if kind_of(own) == "foreachloop"]


def is_same(name: str, other: str | None) -> bool:
    """Returns whether two names mean the same variable. Either may leave out the namespace."""
    return bool(other) and (
        name == other or name.partition("::")[2] == other or name == (other or "").partition("::")[2]
    )


def _text(result: Result) -> str:
    if not isinstance(result, str | int | Decimal):
        raise Unsupported("an expression gives no text, where one is needed.")
    return str(result)


def _saved(name: str, text: str | None, numbering: str, kind: str | None, is_sensitive: str | None) -> Literal:
    """Returns the saved value of a variable or parameter as a literal. Raises Unsupported for a secret."""
    if is_true(is_sensitive) or _SECRET.search(snake_case(name)):
        raise Unsupported(f"{name} is a secret, and is not written. Put ${{{variable_name(name)}}} in its place.")
    types = _TYPES[numbering]
    if number(kind) in types["text"]:
        return Literal(text or "")
    if number(kind) in types["boolean"]:
        return Literal(is_true(text))
    try:
        if number(kind) in types["number"]:
            return Literal(int(text) if text and re.fullmatch(r"-?\d{1,20}", text) else Decimal(text or "0"))
    except InvalidOperation:
        pass
    raise Unsupported(f"the variable {name} is of a type whose value cannot be carried over.")


def variable_name(name: str) -> str:
    """Returns the name of an environment variable to use for an SSIS name."""
    return re.sub(r"\W+", "_", name.rpartition("::")[2], flags=re.ASCII).strip("_").upper()


def _setters(package: Element) -> list[tuple[str, str]]:
    """Returns the variables that are set at run time, each with the name of the task or component that sets it."""
    found = []
    for own in package.iter("Executable", "component"):
        data = data_of(own)
        names = [
            *(one.get("VariableName") for one in own.iterfind("ForEachVariableMappings/*")),
            *(one.get("DtsVariableName") for one in data if one.get("ParameterDirection", "Output") != "Input"),
            *(data.get("ReadWriteVariables") or property_of(own, "ReadWriteVariables")).split(","),
            *re.findall(r"^\s*@\[?([\w:]+)", data.get("Expression") or own.get("AssignExpression") or ""),
            property_of(own, "VariableName"),
        ]
        found += [(name.strip(), name_of(own)) for name in names if name]
    return found
