"""Make pictures of other styles and kinds from photos, with the words that should find them."""

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps

GOODS = ["milk", "bread", "eggs", "coffee", "butter", "apples", "rice", "soap", "cheese", "juice"]
MESSAGES = ["Look at this!", "Where was it?", "Last weekend", "See you at six", "Great, thanks"]
GREY_SPREAD = 2  # the mean difference between the channels of a grey photo, at most


def is_grey(path):
    pixels = np.asarray(Image.open(path).convert("RGB").reduce(8))
    return np.ptp(pixels, axis=2).mean() <= GREY_SPREAD


def grey(photo, random):
    return ImageOps.grayscale(photo)


def blurred(photo, random):
    return photo.filter(ImageFilter.GaussianBlur(random.uniform(3, 8)))


def drawing(photo, random):
    """Divide the photo by a blurred copy, which leaves its edges as pencil lines."""
    light = ImageOps.grayscale(photo)
    soft = light.filter(ImageFilter.GaussianBlur(random.uniform(3, 6)))
    lines = np.minimum(np.asarray(light) / np.maximum(soft, 1), 1) ** 2
    return Image.fromarray(np.uint8(255 * lines))


def screenshot(photo, random):
    """Show the photo in a chat on a phone."""
    screen = Image.new("RGB", (390, 800), "white")
    pen, font = ImageDraw.Draw(screen), ImageFont.load_default(18)
    pen.rectangle((0, 0, 390, 90), fill=tuple(random.integers(20, 160, 3).tolist()))
    pen.text((16, 8), f"{random.integers(24)}:{random.integers(10, 60)}", "white", font)
    pen.text((16, 52), "<  Family", "white", font)
    screen.paste(ImageOps.fit(photo, (260, 200)), (114, 110))
    for line, message in enumerate(random.permutation(MESSAGES)):
        left, top = (16, 174)[line % 2], 330 + 76 * line
        pen.rounded_rectangle(
            (left, top, left + 200, top + 52), 16, ("#e5e5ea", "#c8f0c0")[line % 2]
        )
        pen.text((left + 14, top + 15), message, "black", font)
    pen.rounded_rectangle((16, 740, 374, 784), 20, outline="grey")
    return screen


def receipt(photo, random):
    """Lay a till receipt on the photo, as if on a table."""
    paper = Image.new("RGBA", (260, 460), "#f7f5ee")
    pen, font = ImageDraw.Draw(paper), ImageFont.load_default(17)
    prices = random.integers(50, 900, 9) / 100
    rows = [*zip(random.permutation(GOODS), prices, strict=False), ("total", prices.sum())]
    pen.text((130, 30), "CORNER MARKET", "black", font, anchor="mm")
    for line, (name, price) in enumerate(rows):
        pen.text((20, 70 + 32 * line), name.upper(), "black", font)
        pen.text((240, 70 + 32 * line), f"{price:.2f}", "black", font, anchor="ra")
    pen.text((130, 425), "THANK YOU", "black", font, anchor="mm")
    paper = paper.rotate(random.uniform(-10, 10), Image.Resampling.BICUBIC, expand=True)
    table = ImageOps.fit(photo, (480, 640))
    table.paste(paper, (80, 70), paper)
    return table


WORDINGS = {
    grey: ["black and white photo", "old monochrome photographs", "grayscale image", "B/W"],
    blurred: ["blurry photo", "smeared and indistinct", "fuzzy pictures", "lens blur"],
    drawing: ["a drawing", "charcoal portrait", "hand drawn illustration", "doodles"],
    screenshot: ["screenshot", "whatsapp conversation", "screen capture", "group chat"],
    receipt: ["receipt", "supermarket docket", "proof of purchase", "sales slip"],
}
