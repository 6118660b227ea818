"""The folders among a notebook's attached inputs. Kaggle may mount an output as it was, or as one `_output_.zip`."""

import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from regdial.errors import UserError
from regdial.files import atomic_write
from regdial.places import ATTACHED

Attached = Path | zipfile.Path  # a zip is read in place, as a second copy of an output might not fit on the disk
_ZIPPED_OUTPUT = "_output_.zip"


@contextmanager
def reporting_damage(place: Attached) -> Iterator[None]:
    """Report a damaged zip. To pass over it would begin its run afresh."""
    try:
        yield
    except (zipfile.BadZipFile, zlib.error) as error:
        raise UserError(f"{place} is damaged ({error}); attach that output again, or detach it.") from None


def folders_holding(name: str) -> list[Attached]:
    """Every attached folder that has a file called `name`."""
    folders: list[Attached] = [file.parent for file in sorted(ATTACHED.rglob(name))]
    for zipped in sorted(ATTACHED.rglob(_ZIPPED_OUTPUT)):
        with reporting_damage(zipped), zipfile.ZipFile(zipped) as archive:
            members = [member for member in sorted(archive.namelist()) if PurePosixPath(member).name == name]
        folders += [zipfile.Path(zipped, member.removesuffix(name)) for member in members]
    return folders


def file_names(folder: Attached) -> list[PurePosixPath]:
    """The files below `folder`, named from it, without hidden ones."""
    if not folder.is_dir():
        return []
    names = []
    for entry in folder.iterdir():
        if entry.name.startswith("."):
            continue
        if entry.is_dir():
            names += [entry.name / below for below in file_names(entry)]
        else:
            names.append(PurePosixPath(entry.name))
    return sorted(names)


def copy_file(folder: Attached, name: PurePosixPath, target: Path) -> None:
    """Copy one file to the same place under `target`. Only its bytes are taken, since an input is read-only."""
    file = folder / str(name)
    with (
        reporting_damage(file),
        atomic_write(target / name) as scratch,
        file.open("rb") as source,
        scratch.open("wb") as sink,
    ):
        shutil.copyfileobj(source, sink, 1 << 20)
