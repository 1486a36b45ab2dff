"""Read a picture's date, camera and GPS position from EXIF, XMP and sidecars.

Each value comes from the first source that has a valid one. An invalid field is skipped, and is
never an error. docs/pictures.md lists the order of the sources.
"""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cache
from math import copysign
from typing import Any, TypeVar

from PIL.ExifTags import GPS, IFD, Base

from blobsql.pictures import sidecars
from blobsql.pictures.readers import Reader

T = TypeVar("T")
Position = dict[str, float]

_MAX_TEXT = 100
_EARLIEST_YEAR = 1826
_MAX_OFFSET = timedelta(hours=14)
_UNSET = ("1904-01-01T00:00:00", "1970-01-01T00:00:00")  # what a clock that was never set says
_START = "0000-01-01T00:00:00"  # completes a date that lacks its later parts
_SAME_TIME = timedelta(days=1)  # Takeout's times are in UTC, and a camera's in any zone.


def describe(
    reader: Reader, *, gps: bool, sidecar_data: sidecars.SidecarData | None = None
) -> dict[str, Any]:
    """Return a picture's `taken` and `camera`, and its `gps` if that is asked for, as JSON values.

    Keys without a valid value are left out. `sidecar_data` is what the picture's sidecars say.
    """
    sidecar, takeout, _ = sidecar_data or sidecars.SidecarData()
    exif = _first_valid(reader.exif)

    @cache
    def xmp() -> Mapping[str, str]:
        packet = reader.xmp().rstrip(b"\0")
        return sidecars.xmp_properties(packet) if packet else {}

    own = _first_valid(
        lambda: _exif_date(exif, Base.DateTimeOriginal, Base.OffsetTimeOriginal),
        lambda: _xmp_date(xmp()),
        lambda: _exif_date(exif, Base.DateTimeDigitized, Base.OffsetTimeDigitized),
        lambda: _date(xmp()["xmp:CreateDate"]),
    )
    taken = _first_valid(
        lambda: _more_detailed(_xmp_date(sidecar), own),
        lambda: _takeout_date(takeout, own),
        lambda: own,
        lambda: _date(sidecar["xmp:CreateDate"]),
    )
    camera = _first_valid(
        lambda: _camera(exif, Base.Make, Base.Model),
        lambda: _camera(xmp(), "tiff:Make", "tiff:Model"),
    )
    meta: dict[str, Any] = {"taken": taken and _completed(taken), "camera": camera}
    if gps:
        meta["gps"] = _first_valid(
            lambda: _xmp_position(sidecar),
            lambda: _exif_position(exif),
            lambda: _xmp_position(xmp()),
            lambda: _takeout_position(takeout["geoData"]),
            lambda: _takeout_position(takeout["geoDataExif"]),
        )
    return {key: value for key, value in meta.items() if value}


def _first_valid(*readings: Callable[[], T | None]) -> T | None:
    """Call each function in turn, and return the first result that is not empty or an error."""
    for reading in readings:
        # Any field can be missing or of any type, and Pillow parses them only when asked.
        with suppress(Exception):
            if value := reading():
                return value
    return None


def _date(text: str) -> str | None:
    """Parse an EXIF or XMP date into ISO 8601, or return None if it is implausible.

    A year, month or day without a time stays so. An offset that no time zone has is dropped.
    """
    text = re.sub(r"^(\d{4})[:/.](\d\d)[:/.]", r"\1-\2-", _text(text))
    date_only = re.fullmatch(r"\d{4}(-\d\d){0,2}", text)
    try:
        date = datetime.fromisoformat(_completed(text) if date_only else text)
    except ValueError:
        date = datetime.fromisoformat(text[: len(_START)])
    if abs(offset := date.utcoffset() or timedelta()) > _MAX_OFFSET or offset.seconds % 60:
        date = date.replace(tzinfo=None)
    stated = date.isoformat(timespec="seconds")
    if not _EARLIEST_YEAR <= date.year <= datetime.now().year + 1 or stated.startswith(_UNSET):
        return None
    return text if date_only else stated


def _completed(date: str) -> str:
    """Extend a year, month or day to its first second."""
    return date + _START[len(date) :]


def _more_detailed(stated: str | None, own: str | None) -> str | None:
    """Return a sidecar's date, or the file's `own` if that is the same date in more detail."""
    return own if stated and own and own.startswith(stated) else stated


def _exif_date(exif: Any, time: int, offset: int) -> str | None:
    fields = exif.get_ifd(IFD.Exif)
    text = _text(fields.get(time) or exif[time])  # Raw files may have it among the main tags.
    zone = _first_valid(lambda: re.fullmatch(r"[+-]\d\d:?\d\d|Z", _text(fields[offset])))
    return _date(text + (zone[0] if zone else ""))


def _xmp_date(xmp: Mapping[str, str]) -> str | None:
    return _first_valid(
        lambda: _date(xmp["exif:DateTimeOriginal"]), lambda: _date(xmp["photoshop:DateCreated"])
    )


def _takeout_date(record: Mapping[str, Any], own: str | None) -> str | None:
    """Return Takeout's time if the file has no date, or if the user corrected it at Google."""
    seconds = record["photoTakenTime"]["timestamp"]
    date = datetime.fromtimestamp(0, UTC) + timedelta(seconds=int(seconds))
    if own:
        is_upload_time = seconds == record.get("creationTime", {}).get("timestamp")
        local = datetime.fromisoformat(_completed(own)).replace(tzinfo=UTC)
        if is_upload_time or abs(date - local) < _SAME_TIME:
            return None
    return _date(date.isoformat())


def _camera(fields: Any, *keys: int | str) -> str:
    """Return a camera's name, given the keys of its make and its model."""
    make, model = (_text(fields.get(key, "")) for key in keys)
    # Some makers repeat themselves: "NIKON CORPORATION" makes the "NIKON D90".
    brand = make.partition(" ")[0].lower()
    return model if model.lower().startswith(brand) else f"{make} {model}".strip()


def _exif_position(exif: Any) -> Position | None:
    fields = exif.get_ifd(IFD.GPSInfo)
    latitude = _degrees(fields[GPS.GPSLatitude], _text(fields[GPS.GPSLatitudeRef]))
    longitude = _degrees(fields[GPS.GPSLongitude], _text(fields[GPS.GPSLongitudeRef]))
    return _position(latitude, longitude, _text(fields.get(GPS.GPSStatus, "")))


def _xmp_position(xmp: Mapping[str, str]) -> Position | None:
    latitude, longitude = (_xmp_degrees(xmp, f"exif:GPS{x}") for x in ("Latitude", "Longitude"))
    return _position(latitude, longitude, xmp.get("exif:GPSStatus", ""))


def _xmp_degrees(xmp: Mapping[str, str], name: str) -> float:
    """Parse a coordinate such as `33,51.6S`, `33,51,36S` or `-33.86`.

    Apple Photos writes `33.86`, and gives the hemisphere in a property of its own.
    """
    text, reference = xmp[name].upper(), xmp.get(f"{name}Ref", "").upper()[:1]
    letter = text[-1] if text[-1] in "NSEW" else ""
    if letter and reference and letter != reference:
        raise ValueError("the two hemispheres disagree")
    return _degrees(text.removesuffix(letter).split(","), letter or reference)


def _takeout_position(record: Mapping[str, Any]) -> Position | None:
    return _position(float(record["latitude"]), float(record["longitude"]))


def _position(latitude: float, longitude: float, status: str = "") -> Position | None:
    """Return a position as it is stored, or None if it is not a real GPS fix."""
    on_earth = abs(latitude) <= 90 and abs(longitude) <= 180  # false for NaN too
    # A receiver with no fix says "void", or writes zeros.
    if on_earth and status != "V" and (latitude or longitude):
        return {"latitude": round(latitude, 7), "longitude": round(longitude, 7)}
    return None


def _degrees(parts: Any, hemisphere: str) -> float:
    """Return signed degrees, from degrees and any minutes and seconds."""
    numbers = [float(part) for part in parts]
    degrees = sum(abs(number) / 60**power for power, number in enumerate(numbers))
    negative = hemisphere.upper().startswith(("S", "W")) or copysign(1, numbers[0]) < 0
    return -degrees if negative else degrees


def _text(value: str) -> str:
    """Return a tag's text up to any NUL, without unprintable characters or outer spaces."""
    return "".join(filter(str.isprintable, value[:_MAX_TEXT].partition("\0")[0])).strip()
