// From a picture's label map, masks and boxes to smooth SVG paths, in the thumbnail's pixels.

const STEPS = [
  [1, 0],
  [0, 1],
  [-1, 0],
  [0, -1],
]; // east, south, west, north
const AHEAD_RIGHT = [
  [0, 0],
  [-1, 0],
  [-1, -1],
  [0, -1],
]; // for each step, the pixel on its right
const SHORTEST_LOOP = 16; // edges; shorter ones are specks
const SMOOTHING = 2; // corners on each side of the one that is averaged

const partitions = new WeakMap(); // each label map's pixels
const paths = new WeakMap(); // by blob

/** Return a map of pixels in which a blob's are its number. It must not be a box. */
function pixelsOf({ labels }, { number, mask }) {
  if (!mask && partitions.has(labels)) return partitions.get(labels);
  const pixels = new Uint16Array(labels.rows * labels.columns);
  if (mask) {
    for (let at = 0; at < mask.length; at += 2) pixels.fill(number, mask[at], mask[at + 1]);
    return pixels;
  }
  for (const [run, value] of labels.values.entries())
    pixels.fill(value, labels.starts[run], labels.starts[run + 1]);
  partitions.set(labels, pixels);
  return pixels;
}

const isBox = (blob) => !blob.number || blob.mask?.length === 0;

/** Return the blobs at a point in 0..1, smallest first. */
export function blobsAt(picture, { x, y }) {
  const { rows, columns } = picture.labels;
  if (x < 0 || x >= 1 || y < 0 || y >= 1) return [];
  const pixel = Math.floor(y * rows) * columns + Math.floor(x * columns);
  function covers(blob) {
    const [left, top, right, bottom] = blob.box;
    if (isBox(blob)) return left <= x && x < right && top <= y && y < bottom;
    if (blob.mask) return blob.mask.findIndex((edge) => edge > pixel) % 2 === 1;
    return pixelsOf(picture, blob)[pixel] === blob.number;
  }
  return picture.blobs.filter(covers).reverse();
}

export function boxPath({ labels }, [left, top, right, bottom]) {
  const [x0, x1, y0, y1] = [
    left * labels.columns,
    right * labels.columns,
    top * labels.rows,
    bottom * labels.rows,
  ];
  return `M${x0} ${y0}H${x1}V${y1}H${x0}Z`;
}

/** Return the path round a blob and its holes, or round its box if it is that or a speck. */
export function outline(picture, blob) {
  if (!paths.has(blob)) {
    const found = isBox(blob) ? [] : loops(pixelsOf(picture, blob), picture.labels, blob.number);
    const long = found.filter((x) => x.length >= SHORTEST_LOOP);
    paths.set(blob, long.map(smoothed).join("") || boxPath(picture, blob.box));
  }
  return paths.get(blob);
}

/** Walk along pixels' edges with the blob on the right, and return each loop's corners. */
function loops(pixels, { rows, columns }, number) {
  const inside = (x, y) => x >= 0 && x < columns && pixels[y * columns + x] === number;
  const passes = (x, y, step) => inside(x + AHEAD_RIGHT[step][0], y + AHEAD_RIGHT[step][1]);
  const walked = new Set(); // pixels whose top edge is in a loop
  const found = [];
  for (let start = 0; start < rows * columns; start++) {
    if (pixels[start] !== number || (start >= columns && pixels[start - columns] === number))
      continue;
    const loop = [];
    let [x, y, step] = [start % columns, Math.floor(start / columns), 0];
    while (step !== 0 || !walked.has(y * columns + x)) {
      if (step === 0) walked.add(y * columns + x);
      loop.push([x, y]);
      x += STEPS[step][0];
      y += STEPS[step][1];
      if (!passes(x, y, step)) step = (step + 1) % 4;
      else if (passes(x, y, (step + 3) % 4)) step = (step + 3) % 4;
    }
    if (loop.length) found.push(loop);
  }
  return found;
}

function smoothed(loop) {
  const points = [];
  for (let middle = 0; middle < loop.length; middle += SMOOTHING + 1) {
    let [x, y] = [0, 0];
    for (let offset = -SMOOTHING; offset <= SMOOTHING; offset++) {
      const corner = loop.at((middle + offset) % loop.length);
      x += corner[0];
      y += corner[1];
    }
    points.push(`${x / (2 * SMOOTHING + 1)} ${y / (2 * SMOOTHING + 1)}`);
  }
  return `M${points.join(" ")}Z`;
}
