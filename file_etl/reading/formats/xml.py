"""An XML document, streamed. Namespaces are ignored, and no entity, DTD or URL is loaded."""

import functools
from collections.abc import Callable, Iterator
from xml.parsers import expat

from file_etl.config.table_keys import steps_of
from file_etl.errors import BadFile, private
from file_etl.reading import text
from file_etl.reading.context import ReadContext
from file_etl.reading.formats.documents import Fields, Records, put, source_of
from file_etl.reading.formats.outline import Outline
from file_etl.reading.raw import Source
from file_etl.storage.store import File

Attributes = dict[str, str]
_DEEPEST = 200


def read(file: File, context: ReadContext) -> Source:
    options = context.spec.read
    encoding = text.stated_encoding(file, options.encoding)
    context.found(encoding=text.skip_mark(file, encoding))
    scan = functools.partial(outline, file, options.encoding)
    if options.records is None:
        raise scan().ambiguity("it is XML that does not say which of its elements are the rows")
    steps, *others = ([_local(step) for step in steps_of(path)] for path in (options.records, *options.other_records))
    walk = _walked(file, encoding, Records(context, steps, others))
    if not walk.records.has_first_step and steps[:1] == [walk.root]:  # the paths may name the root too
        walk.records.files.close()
        others = [other[1:] if other[:1] == [walk.root] else other for other in others]
        walk = _walked(file, encoding, Records(context, steps[1:], others))
    return source_of(walk.records, scan)


def outline(file: File, encoding: str) -> Outline:
    """Scans an XML document for the paths of repeated elements, which could be the records.

    Elements that hold only text count only if nothing else repeats.
    """
    found, leaves, paths, children = Outline(), Outline(), list[str](), [set[str]()]

    def start(name: str, attributes: Attributes) -> None:
        name = _local(name)
        path = f"{paths[-1]}/{name}".lstrip("/") if paths else ""
        if paths and not children[-1]:
            found.count(paths[-1])
        if any(_is_own(key) for key in attributes):
            found.add_value(f"{path}/@".lstrip("/"))
            found.count(path)
        if name in children[-1]:
            (found if path in found.counts else leaves).add_list(path)
        children[-1].add(name)
        paths.append(path)
        children.append(set())
        _check_depth(len(paths))

    def end(_: str) -> None:
        paths.pop()
        found.root_fields = len(children.pop())  # the root ends last

    def characters(value: str) -> None:
        if not value.isspace():
            found.add_value(paths[-1])

    _parse((chunk for chunk, _ in text.chunks(file, text.stated_encoding(file, encoding))), start, end, characters)
    outermost = [path for path in leaves.paths if len(steps_of(path)) <= 2]
    for path in () if found.lists else outermost:
        found.add_list(path)
    return found


def _walked(file: File, encoding: str, records: Records) -> "_Walk":
    walk = _Walk(records)
    _parse(walk.records.chunks(file, encoding), walk.start, walk.end, walk.text)
    return walk


def _parse(
    chunks: Iterator[bytes],
    start: Callable[[str, Attributes], None],
    end: Callable[[str], None],
    characters: Callable[[str], None],
) -> None:
    parser = expat.ParserCreate("utf-8")
    parser.buffer_text = True
    parser.specified_attributes = True  # a DTD adds none
    parser.StartElementHandler = start
    parser.EndElementHandler = end
    parser.CharacterDataHandler = characters
    parser.EntityDeclHandler = _refuse_entity
    parser.SkippedEntityHandler = _refuse_entity
    hint = ""
    try:
        for at, chunk in enumerate(chunks):
            parser.Parse(chunk if at else chunk.lstrip(), False)
        hint = " It may have been cut off."
        parser.Parse(b"", True)
    except expat.ExpatError as error:
        raise BadFile(f"it is not well-formed XML ({private(error)}).{hint}") from None


def _refuse_entity(name: str, *_: object) -> None:
    raise BadFile(
        f"it has the entity {private(name[:40])}, and entities are never loaded. Its sender must write the text out."
    )


def _check_depth(depth: int) -> None:
    if depth > _DEEPEST:
        raise BadFile(f"its elements are nested deeper than the limit of {_DEEPEST}.")


@functools.lru_cache(4096)
def _local(name: str) -> str:
    """Returns a name without its namespace prefix."""
    return name.rpartition(":")[2]


def _is_own(attribute: str) -> bool:
    """Whether an attribute holds data, and is not a namespace declaration or an `xsi:` attribute."""
    return attribute != "xmlns" and not attribute.startswith(("xmlns:", "xsi:"))


class _Walk:
    """Handles the XML parser's events, and adds each record to `records`.

    An open element is a parent, a record, or a field of either. Any other is skipped, with all that it holds.
    """

    def __init__(self, records: Records) -> None:
        self.records = records
        self.steps = records.steps
        self.root = ""
        self.owners: list[Fields] = []  # the open parents, and then the record
        self.paths: list[str] = []  # of each open element within its owner, for which it is empty
        self.texts: list[str] = []  # of each open element, so far
        self.skipped: list[str] = []  # the names of the open elements that are skipped
        self.seen: list[set[str]] = [set()]  # for each open element, the names of its children so far
        self.is_repeat = False  # the last tag opened an element with the name of an earlier sibling
        self.is_leaf = False  # the last tag opened an element that has no attributes

    def start(self, name: str, attributes: Attributes) -> None:
        name, depth = _local(name), len(self.owners) - 1
        is_within_repeat, self.is_repeat = self.is_repeat, name in self.seen[-1]
        self.seen[-1].add(name)
        self.seen.append(set())
        _check_depth(len(self.seen) - 1)
        if self.skipped:
            if is_within_repeat or len(self.skipped) == 1:
                self._found_list(is_sure=is_within_repeat)
            self._skip(name, attributes)
            return
        path = f"{self.paths[-1]}/{name}" if self.paths and self.paths[-1] else name
        if depth == len(self.steps):
            is_wanted = path not in self.records.skipped
            if self.is_repeat:
                self.records.repeated_elements.add(path)
        elif depth < 0 or path == self.steps[depth]:
            self._start_owner(name)
            path, is_wanted = "", True
        else:
            is_wanted = self.records.wants(depth, path)
        if not is_wanted:
            self.records.is_in_record, self.is_leaf = False, False
            self._skip(name, attributes)
            return
        self.paths.append(path)
        self.texts.append("")
        self.is_leaf = True
        for key, value in attributes.items():
            if _is_own(key):
                put(self.owners[-1], f"{path}/@{_local(key)}".lstrip("/"), value)
                self.is_leaf = False

    def _skip(self, name: str, attributes: Attributes) -> None:
        self.skipped.append(name)
        if self.is_repeat and attributes:
            self._found_list(is_sure=True)

    def _found_list(self, is_sure: bool) -> None:
        """Reports that the innermost skipped element has fields. If it does not repeat, it may be a list of one."""
        if len(self.owners) <= len(self.steps):
            path = [*self.steps[: len(self.owners) - 1], self.paths[-1], *self.skipped]
            self.records.found_list("/".join(filter(None, path)), is_sure)

    def _start_owner(self, name: str) -> None:
        self.records.start_value(len(self.owners))
        self.root = self.root or name
        self.records.has_first_step |= bool(self.owners)
        self.owners.append({})
        self.records.is_in_record = len(self.owners) > len(self.steps)

    def text(self, characters: str) -> None:
        is_kept = not self.skipped and self.paths and (self.paths[-1] or len(self.owners) > len(self.steps))
        if is_kept and (self.is_leaf or self.texts[-1] or not characters.isspace()):
            self.texts[-1] += characters

    def end(self, name: str) -> None:
        self.seen.pop()
        self.is_repeat = False
        if self.skipped:
            self.skipped.pop()
            self.records.end_skipping(not self.skipped and len(self.owners) > len(self.steps))
            return
        path, value = self.paths.pop(), self.texts.pop()
        has_text = bool(value) and not value.isspace()
        was_leaf, self.is_leaf = self.is_leaf, False
        if path:
            if has_text or was_leaf:
                put(self.owners[-1], path, value if has_text else None)
        elif len(self.owners) > len(self.steps):
            if has_text:
                put(self.owners[-1], _local(name), value)
            self.records.is_in_record = False
            self.records.add(self.owners.pop())
        else:
            self.records.has_empty_list |= was_leaf
            fields = self.owners.pop()
            self.records.end_parent(len(self.owners), fields)
