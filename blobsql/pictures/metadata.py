"""What a picture's EXIF says. A damaged or senseless field is left out, and fails nothing."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import Any

from PIL import Image
from PIL.ExifTags import GPS, IFD, Base

_LONGEST_TEXT = 100


def orientation(image: Image.Image) -> int:
    """Return the EXIF orientation, 1 to 8, that remains to be applied to a loaded image."""
    with suppress(Exception):
        return int(image.getexif().get(Base.Orientation, 1))
    return 1


def describe(image: Image.Image, *, gps: bool) -> dict[str, Any]:
    """Return those of `taken`, `camera` and, on request, `gps` that are known, fit for jsonb."""
    readers: dict[str, Callable[[Image.Exif], Any]] = {"taken": _taken, "camera": _camera}
    if gps:
        readers["gps"] = _place
    meta = {}
    for key, reader in readers.items():
        # Any field can be of any type, and Pillow parses them only when they are asked for.
        with suppress(Exception):
            if (exif := image.getexif()) and (value := reader(exif)):
                meta[key] = value
    return meta


def _taken(exif: Image.Exif) -> str:
    """Return the camera's local time in ISO 8601, with its offset from UTC if it recorded one."""
    fields = exif.get_ifd(IFD.Exif)
    text = _text(fields.get(Base.DateTimeOriginal) or fields[Base.DateTimeDigitized])
    moment = datetime.fromisoformat(text.replace(":", "-", 2))
    with suppress(KeyError, ValueError):
        moment = datetime.fromisoformat(moment.isoformat() + _text(fields[Base.OffsetTimeOriginal]))
    return moment.isoformat()


def _camera(exif: Image.Exif) -> str:
    make, model = _text(exif.get(Base.Make, "")), _text(exif.get(Base.Model, ""))
    # Some makers repeat themselves: "NIKON CORPORATION" makes the "NIKON D90".
    brand = make.partition(" ")[0].lower()
    return model if model.lower().startswith(brand) else f"{make} {model}".strip()


def _place(exif: Image.Exif) -> dict[str, float] | None:
    fields = exif.get_ifd(IFD.GPSInfo)
    latitude = _degrees(fields[GPS.GPSLatitude], _text(fields[GPS.GPSLatitudeRef]) == "S")
    longitude = _degrees(fields[GPS.GPSLongitude], _text(fields[GPS.GPSLongitudeRef]) == "W")
    on_earth = abs(latitude) <= 90 and abs(longitude) <= 180  # false for NaN too
    return {"latitude": latitude, "longitude": longitude} if on_earth else None


def _degrees(parts: tuple[float, float, float], negative: bool) -> float:
    degrees, minutes, seconds = map(float, parts)
    return round((degrees + minutes / 60 + seconds / 3600) * (-1 if negative else 1), 7)


def _text(value: str) -> str:
    return "".join(filter(str.isprintable, value[:_LONGEST_TEXT].partition("\0")[0])).strip()
