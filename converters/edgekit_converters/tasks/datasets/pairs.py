"""Pictures whose right answers are pictures too: masks, or the targets of a picture model."""

from collections import defaultdict
from itertools import permutations
from pathlib import Path

from edgekit.errors import InputError
from edgekit.vision.pictures import opened_file
from edgekit_converters.tasks.datasets.class_folders import pictures_under


def paired(path: Path, noun: str) -> dict[Path, Path | None]:
    """Returns each picture, and the file of its stem under a folder ``NOUNs``, if there is one.

    The other folders on an answer's path must be on its picture's path too. So ``masks/val/a.png``
    and ``val/masks/a.png`` belong to ``images/val/a.jpg``, and not to ``train/a.jpg``.
    """
    pictures, folder = pictures_under(path), f"{noun}s"
    folders = {p: {part.lower() for part in p.relative_to(path).parts[:-1]} for p in pictures}
    photos = [picture for picture in pictures if folder not in folders[picture]]
    if not photos:
        raise InputError(f"{path} holds only {folder}.")
    answers: dict[str, list[Path]] = defaultdict(list)
    for picture in (picture for picture in pictures if folder in folders[picture]):
        answers[picture.stem].append(picture)
    if not answers:
        return dict.fromkeys(photos)
    photo_of: dict[Path, Path] = {}
    for photo in photos:
        fitting = [a for a in answers[photo.stem] if folders[a] <= folders[photo] | {folder}]
        if not fitting:
            elsewhere = "".join(f" {a} is in another folder." for a in answers[photo.stem][:1])
            raise InputError(
                f"{photo} has no {noun}: there is no {folder}/{photo.stem}.png.{elsewhere}"
            )
        answer, *others = sorted(fitting, key=lambda each: -len(folders[each]))
        if others and len(folders[others[0]]) == len(folders[answer]):
            raise InputError(f"{photo} has two {folder}: {answer} and {others[0]}.")
        if photo_of.setdefault(answer, photo) != photo:
            raise InputError(
                f"{answer} could be the {noun} of {photo_of[answer]} or of {photo}. "
                f"Give each picture a {noun} of its own."
            )
    return {photo: answer for answer, photo in photo_of.items()}


def refuse_unnamed_targets(photos: list[Path], scale: int) -> None:
    """Refuses pairs of a small and a large picture, which would each be scored as a photo."""

    def size_of(photo: Path) -> tuple[int, int]:
        with opened_file(photo) as (image, _):
            return image.size

    namesakes: dict[str, list[Path]] = defaultdict(list)
    for photo in photos:
        namesakes[photo.stem.removesuffix(f"x{scale}")].append(photo)
    for group in (group for group in namesakes.values() if len(group) > 1):
        by_size = {size_of(photo): photo for photo in group}
        for small, large in permutations(by_size, 2):
            if large == (scale * small[0], scale * small[1]):
                raise InputError(
                    f"{by_size[large]} seems to be the right result for {by_size[small]}. "
                    "Put such results into a folder named targets, under their pictures' names."
                )
