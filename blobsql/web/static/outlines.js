// From a picture's label map to smooth SVG paths, in the thumbnail's pixels.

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

const decoded = new WeakMap();

function decode({ labels }) {
  if (!decoded.has(labels)) {
    const pixels = new Uint8Array(labels.rows * labels.columns);
    labels.values.forEach((value, run) =>
      pixels.fill(value, labels.starts[run], labels.starts[run + 1]),
    );
    decoded.set(labels, { pixels, paths: new Map() });
  }
  return decoded.get(labels);
}

/** Return the blob at a point in 0..1, if there is one. */
export function blobAt(picture, { x, y }) {
  const { rows, columns } = picture.labels;
  if (x < 0 || x >= 1 || y < 0 || y >= 1) return undefined;
  return picture.blobs[
    decode(picture).pixels[Math.floor(y * rows) * columns + Math.floor(x * columns)] - 1
  ];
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

/** Return the path round a blob and its holes, or round a dragged box. */
export function outline(picture, blob) {
  if (!blob.number) return boxPath(picture, blob.box);
  const { pixels, paths } = decode(picture);
  if (!paths.has(blob.number)) {
    const long = loops(pixels, picture.labels, blob.number).filter(
      (x) => x.length >= SHORTEST_LOOP,
    );
    paths.set(blob.number, long.map(smoothed).join(""));
  }
  return paths.get(blob.number);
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
