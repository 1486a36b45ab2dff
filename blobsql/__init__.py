"""Search for images by the things in them, inside PostgreSQL."""

from importlib import import_module

TYPE_CHECKING = False  # as in typing, which takes longer to import than this whole package
if TYPE_CHECKING:
    from blobsql.client.collection import Collection
    from blobsql.client.database import Database, connect
    from blobsql.client.results import Report, Results
    from blobsql.client.table_rows import from_sql
    from blobsql.errors import Error, PictureError, QueryError, SetupError, UsageError
    from blobsql.language.builder import (
        above,
        below,
        blend,
        center,
        count,
        image,
        inside,
        label,
        left_of,
        like,
        named,
        near,
        phrase,
        right_of,
        same,
        scene,
        sketch,
        taken,
        touches,
    )
    from blobsql.language.parser import parse
    from blobsql.library.coco import from_coco
    from blobsql.library.inputs import Source
    from blobsql.library.yolo import from_yolo
    from blobsql.model.blob import Blob
    from blobsql.model.region import Region
    from blobsql.model.result import Result
    from blobsql.vision.segmentation import Segmentation, segment

# Each name is imported on first use: a server needs few of them, and `--help` none.
_MODULES = {
    "model.blob": "Blob",
    "client.collection": "Collection",
    "client.database": "Database connect",
    "client.results": "Report Results",
    "model.region": "Region",
    "model.result": "Result",
    "client.table_rows": "from_sql",
    "errors": "Error PictureError QueryError SetupError UsageError",
    "library.coco": "from_coco",
    "library.inputs": "Source",
    "library.yolo": "from_yolo",
    "language.builder": "blend center count image label like named phrase same scene sketch taken "
    "above below inside left_of near right_of touches",
    "language.parser": "parse",
    "vision.segmentation": "Segmentation segment",
}

__all__ = [  # noqa: RUF022
    "Blob", "Collection", "Database", "Region", "Report", "Result", "Results", "Segmentation",
    "Source",
    "Error", "PictureError", "QueryError", "SetupError", "UsageError",
    "connect", "from_coco", "from_sql", "from_yolo", "parse", "segment",
    "like", "sketch", "image", "center", "phrase", "label", "same", "count",
    "scene", "blend", "taken", "named",
    "left_of", "right_of", "above", "below", "near", "touches", "inside",
]  # fmt: skip


def __getattr__(name: str) -> object:
    for module, names in _MODULES.items():
        if name in names.split():
            return getattr(import_module(f"blobsql.{module}"), name)
    raise AttributeError(f"module 'blobsql' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
