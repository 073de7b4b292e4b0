"""Deciding which classes a data set has, and catching labels that were typed in two ways."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from instseg_ros.core.errors import InputError
from instseg_ros.core.settings import find_class

from .labelled import Complain, Labelled, Region, Source, clean_name
from .labelme import IGNORED


def read_class_list(text: str) -> list[str]:
    """Comma-separated names, or a file with one on each line, such as labelme's labels.txt."""
    if text.lower().endswith(".txt"):
        try:
            entries = Path(text).read_text(encoding="utf-8-sig").splitlines()
        except UnicodeDecodeError as error:
            raise InputError(f"{text} is not UTF-8") from error
    else:
        entries = text.split(",")
    names = [name for name in dict.fromkeys(map(clean_name, entries)) if name not in ("", IGNORED, "_background_")]
    if text and not names:
        raise InputError(f"the class list {text!r} is empty")
    return names


class Census:
    """Passes a source's images on, counting their objects."""

    def __init__(
        self, source: Source, wanted: Sequence[str], complain: Complain, stuff: Collection[str] | None = ()
    ) -> None:
        """`stuff` names the regions to keep as stuff, however they are marked. None keeps those that are marked."""
        self._stuff = stuff
        self.stuff_names: dict[str, None] = {}  # those seen, in order
        self._source, self._wanted, self._complain = source, list(wanted), complain
        self._first_seen: dict[str, tuple[str, str]] = {}
        self.objects: Counter[str] = Counter()

    def __iter__(self) -> Iterator[Labelled]:
        images = 0
        for labelled in self._source.read(self._complain):
            images += 1
            stuff = [each._replace(is_stuff=True) for each in labelled.regions if self._is_stuff(each)]
            things = (each for each in labelled.regions if not (each.is_stuff or self._is_stuff(each)))
            regions = [each for each in things if self._keeps(each.name, labelled.name)]
            self.stuff_names |= dict.fromkeys(each.name for each in stuff)
            self.objects.update(each.name for each in regions if not each.crowd)
            yield labelled._replace(regions=[*regions, *stuff])
        if not self.objects:
            found = ", ".join(name for name, _ in self._first_seen.values())
            cause = f"its labels are {found}" if found else f"{images} of its images could be read"
            raise InputError(f"the data has no usable objects: {cause}")

    @property
    def class_names(self) -> list[str]:
        """The list that was given, or else the classes that have objects."""
        return self._wanted or [name for name in self._source.categories or sorted(self.objects) if self.objects[name]]

    def _is_stuff(self, region: Region) -> bool:
        return region.is_stuff if self._stuff is None else region.name in self._stuff

    def _keeps(self, name: str, image: str) -> bool:
        if name == IGNORED or name in self._wanted:
            return True
        if alike := find_class(name, self._wanted):
            raise InputError(f"{image} has the label {name!r}, but the class list says {self._wanted[alike[0]]!r}")
        is_new = name.casefold() not in self._first_seen
        spelling, where = self._first_seen.setdefault(name.casefold(), (name, image))
        if self._wanted:
            if is_new:
                self._complain(f"{image}: {name!r} is not in the class list, and counts as background everywhere")
            return False
        if spelling != name and name not in self._source.categories:
            raise InputError(
                f"{image} has the label {name!r}, and {where} has {spelling!r}. Make them the same, or list both "
                "in --classes"
            )
        return True
