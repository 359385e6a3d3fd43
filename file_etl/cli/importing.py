"""`file-etl import`: adds the feeds of SSIS packages, and says what became of each task and component."""

import json
import os
from pathlib import Path

from file_etl.authoring import config_file
from file_etl.authoring.ssis.files import is_of_windows
from file_etl.authoring.ssis.importer import Imported, Importer, packages_at
from file_etl.cli import output
from file_etl.config.file import config_path
from file_etl.errors import counted, listed


def import_packages(path: Path, folder: str | None, as_json: bool, given_config: Path | None) -> int:
    """Adds feeds for the SSIS packages at `path`. Returns the exit status: 1 if any needs work by hand."""
    packages, importer = packages_at(path), Importer(config_path(given_config), folder)
    results = [importer.add(own, own.name if own == path else own.relative_to(path).as_posix()) for own in packages]
    if importer.text != config_file.text_of(importer.path):
        config_file.save(importer.path, importer.text)
    if as_json:
        print(json.dumps(list(map(_as_json, results)), indent=2))
    else:
        _tell(results, importer)
    return int(any(own.report.left for own in results))


def _as_json(imported: Imported) -> dict[str, object]:
    made = {"package": imported.package, "feeds": imported.feeds, "exports": imported.exports}
    return {**made, "left": imported.report.left, "differs": imported.report.differences}


def _tell(results: list[Imported], importer: Importer) -> None:
    """Prints what became of each package's tasks and components, and then a summary."""
    for result in results:
        state = " (not enabled)" if result.report.left else ""
        made = [*result.feeds, *(f"export {name}" for name in result.exports)]
        output.say(f"{result.package}: " + (f"{listed(made)}{state}" if made else "no feed"))
        output.table(["task or component", "", ""], [(own.name, own.fate, own.said) for own in result.report.findings])
        output.say()
    feeds = [importer.config.feeds[name] for result in results for name in result.feeds]
    whole = sum(not result.report.left for result in results)
    rest = f" Needing work by hand: {len(results) - whole:,}." if whole < len(results) else ""
    output.say(f"Imported completely: {whole:,} of {counted(len(results), 'package')}.{rest}")
    exports = [importer.config.exports[name] for result in results for name in result.exports]
    added = [counted(count, noun) for noun, count in {"feed": len(feeds), "export": len(exports)}.items() if count]
    if not added:
        return
    folders = [*(feed.folder for feed in feeds), *(export.folder for export in exports)]
    output.say(f"Added {' and '.join(added)} to {importer.path}, with SQL for {importer.sql.title}.")
    if os.name != "nt" and any(is_of_windows(importer.config.relative(folder)) for folder in folders):
        output.say("Their folders are on Windows. Edit those, or remove what was added and import with --folder.")
    output.say("To see whether they can load: file-etl check")
