"""Files as cameras, scanners and photo managers write them."""

import io

import numpy as np
import tifffile
from PIL import Image

BLACK = 2048
XYZ_TO_CAMERA = (16203, -7686, -2493, -9689, 18758, 415, 557, -2040, 10570)


def scene(size=(240, 160)):
    """Return sky above grass, with a red box to the left of the middle and a white cloud."""
    width, height = size
    rgb = np.empty((height, width, 3), np.uint8)
    rgb[: height // 2], rgb[height // 2 :] = (60, 110, 230), (40, 150, 40)
    rgb[height // 4 : 3 * height // 4, width // 6 : width // 2] = (210, 40, 30)
    rgb[: height // 4, 3 * width // 4 :] = 255
    return rgb


def linear(rgb):
    coded = rgb / 255
    return np.where(coded <= 0.04045, coded / 12.92, ((coded + 0.055) / 1.055) ** 2.4)


def saved(rgb, kind, **options):
    file = io.BytesIO()
    Image.fromarray(rgb).save(file, kind, **options)
    return file.getvalue()


def tiff(samples, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, samples, metadata=None, **options)
    return file.getvalue()


def dng(rgb, preview, orientation=1):
    """Return a raw file whose sensor saw `rgb`. It starts with the array `preview`, as a JPEG."""
    mosaic = rgb[..., 1].copy()
    mosaic[::2, ::2], mosaic[1::2, 1::2] = rgb[::2, ::2, 0], rgb[1::2, 1::2, 2]
    levels = (linear(np.arange(256)) * (0xFFFF - BLACK)).astype("<u2")
    mosaic = levels[mosaic]
    mosaic[::2, ::2] //= 2  # a sensor that is half as keen on red
    tags = [
        (271, "s", 0, "Acme"),
        (272, "s", 0, "One"),
        (274, "H", 1, orientation),
        (36867, "s", 0, "2019:07:04 18:30:05"),
        (50706, "B", 4, (1, 4, 0, 0)),
        (50721, "2i", 9, [x for value in XYZ_TO_CAMERA for x in (value, 10_000)]),
        (50728, "2I", 3, (1, 2, 1, 1, 1, 1)),
    ]
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as writer:
        options = {"compression": "jpeg", "rowsperstrip": len(preview), "metadata": None}
        writer.write(preview, subfiletype=1, subifds=1, extratags=tags, **options)
        pattern = [(33421, "H", 2, (2, 2)), (33422, "B", 4, (0, 1, 1, 2))]
        black = (50714, "H", 1, BLACK)
        writer.write(mosaic + BLACK, photometric="cfa", extratags=[*pattern, black], metadata=None)
    return file.getvalue()


def xmp(attributes="", **properties):
    """Return an XMP packet. The property exif_GPSLatitude becomes exif:GPSLatitude."""
    spaces = {
        "exif": "exif/1.0",
        "tiff": "tiff/1.0",
        "photoshop": "photoshop/1.0",
        "xmp": "xap/1.0",
    }
    declared = " ".join(f'xmlns:{x}="http://ns.adobe.com/{path}/"' for x, path in spaces.items())
    named = {name.replace("_", ":"): value for name, value in properties.items()}
    return (
        '<?xpacket begin="\ufeff"?><x:xmpmeta xmlns:x="adobe:ns:meta/">'
        '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        f"<rdf:Description {declared} {attributes}>"
        + "".join(f"<{name}>{value}</{name}>" for name, value in named.items())
        + '</rdf:Description></rdf:RDF></x:xmpmeta>  <?xpacket end="w"?>'
    ).encode()
