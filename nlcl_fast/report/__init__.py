"""One HTML page, with everything in it, about one run or several."""

from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from nlcl_fast import __version__
from nlcl_fast.errors import InputError
from nlcl_fast.files import replacing
from nlcl_fast.report.comparison import comparison
from nlcl_fast.report.single import single
from nlcl_fast.runs.results import RESULT_FILE, Result

_SIGNATURE = '<!doctype html><meta name="generator" content="nlcl_fast'


def _finished_runs(folder: Path) -> list[Path]:
    """The folder itself or, for a sweep's, those in it."""
    found = (
        [folder] if (folder / RESULT_FILE).exists() else sorted(path.parent for path in folder.glob(f"*/{RESULT_FILE}"))
    )
    if not found:
        raise InputError(f"there is no finished run in {folder}")
    return found


def write_report(folders: Sequence[Path], out: Path | None, device: str) -> Path:
    """It replaces an earlier report, but no other file."""
    runs = list(dict.fromkeys(run.resolve() for folder in folders for run in _finished_runs(folder)))
    out = out or (folders[0] if len(folders) == 1 else Path())
    out = out / "report.html" if out.is_dir() else out
    if out.exists() and out.stat().st_size and not out.read_bytes().startswith(_SIGNATURE.encode()):
        raise InputError(f"{out} exists and is not a report; remove it, or give --out another name")
    results = [Result.read(run) for run in runs]
    title, sections = single(runs[0], results[0], device) if len(runs) == 1 else comparison(results)

    templates = Environment(loader=PackageLoader(__name__, ""), autoescape=True, undefined=StrictUndefined)
    page = templates.get_template("page.html").render(
        title=title, sections=[s for s in sections if s], version=__version__
    )
    with replacing(out) as unfinished:
        unfinished.write_text(page, "utf-8", "replace")
    return out
