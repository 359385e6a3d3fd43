"""Finds the paths of a data flow that only collect bad rows, as file_etl's rejects do."""

import re
from collections.abc import Iterator

from file_etl.authoring.ssis.package import Element, input_columns, kind_of, name_of, outputs_of, property_of
from file_etl.config.columns import snake_case

DESTINATIONS = ("oledbdestination", "adonetdestination", "sqlserverdestination")
_ON_THE_WAY = ("derivedcolumn", "dataconvert", "unionall", "multicast", "rowcount", "audit", "sort")
_LIKE_BAD_ROWS = re.compile(r"(^|_)((bad|err)($|_|\d)|error|reject|invalid|fail|exception)")


class Paths:
    """The graph of a data flow: which component each output leads to."""

    def __init__(self, pipeline: Element) -> None:
        self.components = pipeline.findall("components/component")
        inputs = {own.get("refId"): own for one in self.components for own in one.iterfind("inputs/input")}
        self._ends = {path.get("startId"): inputs.get(path.get("endId")) for path in pipeline.iterfind("paths/path")}

    def input_after(self, output: Element) -> Element | None:
        return self._ends.get(output.get("refId"))

    def after(self, output: Element) -> Element | None:
        own = self.input_after(output)
        return None if own is None else next(own.iterancestors("component"))

    def below(self, output: Element) -> list[Element]:
        """Returns all the components that the output's rows can reach."""
        found: dict[Element, None] = {}
        outputs = [output]
        while outputs:
            if (component := self.after(outputs.pop())) is not None and component not in found:
                found[component] = None
                outputs += component.iterfind("outputs/output")
        return list(found)

    def only_collects(self, output: Element) -> bool:
        """Returns whether the output's rows reach only flat files and simple transformations on the way there."""
        return all(map(_collects, self.below(output)))

    def only_quarantines(self, output: Element) -> bool:
        """Returns whether an error output's rows are only collected, in files or in tables for bad rows alone."""
        sources = [own for own in self.components if own.find("inputs/input") is None]
        good = {own for source in sources for own in self.good_below(source)}
        return all(
            own not in good and _is_for_bad_rows(own) if kind_of(own) in DESTINATIONS else _collects(own)
            for own in self.below(output)
        )

    def good_below(self, component: Element) -> list[Element]:
        """Returns the components that a component's good rows reach, each after the one that it gets them from."""
        following = (own for own in map(self.after, outputs_of(component)) if own is not None)
        return [one for own in following for one in (own, *self.good_below(own))]

    def leads_to_file(self, output: Element) -> bool:
        return any(kind_of(own) == "flatfiledestination" for own in self.below(output))

    def collects_bad_rows(self, output: Element) -> bool:
        """Returns whether the output only writes bad rows to a file. Only names tell that from an export."""
        is_so_named = any(_LIKE_BAD_ROWS.search(snake_case(name)) for name in self._names(output))
        return self.only_collects(output) and self.leads_to_file(output) and is_so_named

    def _names(self, output: Element) -> Iterator[str]:
        yield name_of(output)
        for component in self.below(output):
            yield name_of(component)
            yield from (own.get("connectionManagerRefId", "") for own in component.iterfind("connections/connection"))


def _collects(component: Element) -> bool:
    return kind_of(component) in (*_ON_THE_WAY, "flatfiledestination") or _describes(component)


def _is_for_bad_rows(destination: Element) -> bool:
    names = [name_of(destination), property_of(destination, "OpenRowset"), *map(name_of, input_columns(destination))]
    return any(_LIKE_BAD_ROWS.search(snake_case(name)) for name in names)


def _describes(component: Element) -> bool:
    """Returns whether the component is a script that only adds an error's description to each row."""
    if kind_of(component) != "scriptcomponent" or not outputs_of(component):
        return False
    reaches_out = component.find("connections/connection") is not None or property_of(component, "ReadWriteVariables")
    code = [own.text or "" for own in component.iter("arrayElement") if "ProcessInputRow" in (own.text or "")]
    return not reaches_out and (not code or any("GetErrorDescription" in own for own in code))
