"""When, where and with what a picture was taken: the best valid value that any of its tags gives.

A damaged or senseless field is passed over, and fails nothing.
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
Place = dict[str, float]

_LONGEST_TEXT = 100
_FIRST_PHOTO = 1826
_LARGEST_OFFSET = timedelta(hours=14)
_UNSET = ("1904-01-01T00:00:00", "1970-01-01T00:00:00")  # the zeros of common clocks
_START = "0000-01-01T00:00:00"  # completes a date that lacks its later parts
_SAME_MOMENT = timedelta(days=1)  # Takeout's times are in UTC, and a camera's in any zone.


def describe(reader: Reader, *, gps: bool, notes: sidecars.Notes | None = None) -> dict[str, Any]:
    """Return those of `taken`, `camera` and, on request, `gps` that are known, fit for jsonb."""
    beside, takeout, _ = notes or sidecars.Notes()
    exif = _first(reader.exif)

    @cache
    def xmp() -> Mapping[str, str]:
        packet = reader.xmp().rstrip(b"\0")
        return sidecars.xmp_properties(packet) if packet else {}

    own = _first(
        lambda: _exif_moment(exif, Base.DateTimeOriginal, Base.OffsetTimeOriginal),
        lambda: _xmp_moment(xmp()),
        lambda: _exif_moment(exif, Base.DateTimeDigitized, Base.OffsetTimeDigitized),
        lambda: _moment(xmp()["xmp:CreateDate"]),
    )
    taken = _first(
        lambda: _finer(_xmp_moment(beside), own),
        lambda: _takeout_moment(takeout, own),
        lambda: own,
        lambda: _moment(beside["xmp:CreateDate"]),
    )
    camera = _first(
        lambda: _camera(exif, Base.Make, Base.Model),
        lambda: _camera(xmp(), "tiff:Make", "tiff:Model"),
    )
    meta: dict[str, Any] = {"taken": taken and _completed(taken), "camera": camera}
    if gps:
        meta["gps"] = _first(
            lambda: _xmp_place(beside),
            lambda: _exif_place(exif),
            lambda: _xmp_place(xmp()),
            lambda: _takeout_place(takeout["geoData"]),
            lambda: _takeout_place(takeout["geoDataExif"]),
        )
    return {key: value for key, value in meta.items() if value}


def _first(*readings: Callable[[], T | None]) -> T | None:
    for reading in readings:
        # Any field can be missing or of any type, and Pillow parses them only when asked.
        with suppress(Exception):
            if value := reading():
                return value
    return None


def _moment(text: str) -> str | None:
    """Return a plausible date in ISO 8601, no finer than it is given, with its offset if sound."""
    text = re.sub(r"^(\d{4})[:/.](\d\d)[:/.]", r"\1-\2-", _text(text))
    coarse = re.fullmatch(r"\d{4}(-\d\d){0,2}", text)
    try:
        moment = datetime.fromisoformat(_completed(text) if coarse else text)
    except ValueError:
        moment = datetime.fromisoformat(text[: len(_START)])
    if abs(offset := moment.utcoffset() or timedelta()) > _LARGEST_OFFSET or offset.seconds % 60:
        moment = moment.replace(tzinfo=None)
    stated = moment.isoformat(timespec="seconds")
    if not _FIRST_PHOTO <= moment.year <= datetime.now().year + 1 or stated.startswith(_UNSET):
        return None
    return text if coarse else stated


def _completed(moment: str) -> str:
    return moment + _START[len(moment) :]


def _finer(stated: str | None, own: str | None) -> str | None:
    """Return a sidecar's date, unless it only repeats the file's own with less detail."""
    return own if stated and own and own.startswith(stated) else stated


def _exif_moment(exif: Any, time: int, offset: int) -> str | None:
    fields = exif.get_ifd(IFD.Exif)
    text = _text(fields.get(time) or exif[time])  # Raw files may have it among the main tags.
    zone = _first(lambda: re.fullmatch(r"[+-]\d\d:?\d\d|Z", _text(fields[offset])))
    return _moment(text + (zone[0] if zone else ""))


def _xmp_moment(xmp: Mapping[str, str]) -> str | None:
    return _first(
        lambda: _moment(xmp["exif:DateTimeOriginal"]), lambda: _moment(xmp["photoshop:DateCreated"])
    )


def _takeout_moment(record: Mapping[str, Any], own: str | None) -> str | None:
    """Return Google's time if the file has none, or if its user has corrected it there."""
    seconds = record["photoTakenTime"]["timestamp"]
    moment = datetime.fromtimestamp(0, UTC) + timedelta(seconds=int(seconds))
    if own:
        of_upload = seconds == record.get("creationTime", {}).get("timestamp")
        local = datetime.fromisoformat(_completed(own)).replace(tzinfo=UTC)
        if of_upload or abs(moment - local) < _SAME_MOMENT:
            return None
    return _moment(moment.isoformat())


def _camera(fields: Any, *keys: int | str) -> str:
    make, model = (_text(fields.get(key, "")) for key in keys)
    # Some makers repeat themselves: "NIKON CORPORATION" makes the "NIKON D90".
    brand = make.partition(" ")[0].lower()
    return model if model.lower().startswith(brand) else f"{make} {model}".strip()


def _exif_place(exif: Any) -> Place | None:
    fields = exif.get_ifd(IFD.GPSInfo)
    latitude = _degrees(fields[GPS.GPSLatitude], _text(fields[GPS.GPSLatitudeRef]))
    longitude = _degrees(fields[GPS.GPSLongitude], _text(fields[GPS.GPSLongitudeRef]))
    return _place(latitude, longitude, _text(fields.get(GPS.GPSStatus, "")))


def _xmp_place(xmp: Mapping[str, str]) -> Place | None:
    latitude, longitude = (_xmp_degrees(xmp, f"exif:GPS{x}") for x in ("Latitude", "Longitude"))
    return _place(latitude, longitude, xmp.get("exif:GPSStatus", ""))


def _xmp_degrees(xmp: Mapping[str, str], name: str) -> float:
    """Parse a coordinate such as `33,51.6S`, `33,51,36S` or `-33.86`.

    Apple Photos writes `33.86`, and gives the hemisphere in a property of its own.
    """
    text, reference = xmp[name].upper(), xmp.get(f"{name}Ref", "").upper()[:1]
    letter = text[-1] if text[-1] in "NSEW" else ""
    if letter and reference and letter != reference:
        raise ValueError("the two hemispheres disagree")
    return _degrees(text.removesuffix(letter).split(","), letter or reference)


def _takeout_place(record: Mapping[str, Any]) -> Place | None:
    return _place(float(record["latitude"]), float(record["longitude"]))


def _place(latitude: float, longitude: float, status: str = "") -> Place | None:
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
    return "".join(filter(str.isprintable, value[:_LONGEST_TEXT].partition("\0")[0])).strip()
