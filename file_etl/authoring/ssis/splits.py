"""Converts a Conditional Split to the conditions of its branches."""

from dataclasses import replace

from file_etl.authoring.ssis.bad_rows import Paths
from file_etl.authoring.ssis.expressions import Translator, expression_of
from file_etl.authoring.ssis.package import IGNORE, Element, is_true, name_of, number, outputs_of, property_of
from file_etl.authoring.ssis.values import Outputs, Term


def split(component: Element, translator: Translator, paths: Paths) -> Outputs:
    """Returns a stream for each branch, with the conditions that its rows meet.

    A row goes to the first branch that it fits. A NULL condition is an error, unless the branch ignores errors.
    """
    sql, stream = translator.sql, translator.stream
    branches: dict[Element, tuple[Term, ...]] = {}
    nulls: list[Term] = []  # the tests for which earlier branches have failed a row
    for output in sorted(outputs_of(component), key=_turn):
        condition = None if _is_default(output) else sql.condition(translator.term(expression_of(output)))
        own = [condition] if condition else []
        is_lenient = output.get("errorRowDisposition") == IGNORE
        if condition and condition.may_be_null and not is_lenient:
            if (is_null := sql.is_null(condition)).sql not in [term.sql for term in nulls]:
                translator.fault(f"the condition of {name_of(output)} is NULL", is_null)
            nulls.append(is_null)
        if paths.collects_bad_rows(output) and (own or translator.stream.where):
            translator.fault(name_of(output), *own)
            stream = replace(stream, sets_aside=True)
        else:
            branches[output] = (*translator.stream.where, *own)
        translator.tried_before += tuple(map(sql.is_not_true if is_lenient else sql.opposite, own))
        translator.stream = replace(stream, where=(*stream.where, *translator.tried_before))
    faults = (*stream.faults, *(replace(fault, is_in_no_branch=True) for fault in translator.faults))
    return {output: replace(stream, where=where, faults=faults) for output, where in branches.items()}


def _is_default(output: Element) -> bool:
    return is_true(property_of(output, "IsDefaultOut"))


def _turn(output: Element) -> tuple[bool, int]:
    return _is_default(output), number(property_of(output, "EvaluationOrder"))
