// Places nodes in rows by depth, and cuts the rows into columns so that a deep model fills the view.
// Each subgraph has a frame of its own. A node's `after` lists the earlier nodes of its frame that it waits for.

const BOX = { width: 158, height: 36 };
const PITCH = { x: 172, y: 52 };
const GUTTER = 40;
const MOST_IN_A_ROW = 6;
const FRAME = { gap: 24, letter: 7.5, longestTitle: 90 };

function depthsOf(nodes) {
  const depths = [];
  for (const { after } of nodes) depths.push(after.reduce((depth, source) => Math.max(depth, depths[source] + 1), 0));
  // What waits for nothing, such as the unpacking of weights, belongs beside its first reader.
  const firstReads = [];
  for (let position = nodes.length - 1; position >= 0; position--) {
    const { after } = nodes[position];
    if (!after.length && position in firstReads) depths[position] = firstReads[position] - 1;
    for (const source of after) firstReads[source] = Math.min(firstReads[source] ?? Infinity, depths[position]);
  }
  return depths;
}

function rowsOf(nodes) {
  const levels = [];
  depthsOf(nodes).forEach((depth, position) => (levels[depth] ??= []).push(position));
  const offsets = [];
  const pull = (position) => {
    const { after } = nodes[position];
    return after.length ? after.reduce((sum, source) => sum + offsets[source], 0) / after.length : MOST_IN_A_ROW;
  };
  const rows = [];
  levels.forEach((level) => {
    level.sort((a, b) => pull(a) - pull(b));
    for (let start = 0; start < level.length; start += MOST_IN_A_ROW) {
      const row = level.slice(start, start + MOST_IN_A_ROW);
      row.forEach((position, place) => (offsets[position] = place - (row.length - 1) / 2));
      rows.push(row);
    }
  });
  return { rows, offsets };
}

function inColumns({ rows, offsets }, rowsInColumn) {
  const places = [];
  let left = 0;
  for (let start = 0; start < rows.length; start += rowsInColumn) {
    const column = rows.slice(start, start + rowsInColumn);
    const right = left + GUTTER + PITCH.x * column.reduce((most, row) => Math.max(most, row.length), 0);
    column.forEach((row, line) => {
      for (const position of row) {
        const x = (left + right) / 2 + offsets[position] * PITCH.x;
        places[position] = { x, y: (line + 1) * PITCH.y, left, right };
      }
    });
    left = right;
  }
  return { places, width: left || PITCH.x, height: (Math.min(rowsInColumn, rows.length) + 1) * PITCH.y };
}

// Returns the arrangement that can be shown largest in a view of these proportions.
function layOutFrame(nodes, aspect) {
  const rows = rowsOf(nodes);
  const extent = ({ width, height }) => Math.max(width / aspect, height);
  let best = inColumns(rows, Math.max(rows.rows.length, 1));
  for (let count = 8; count < rows.rows.length; count = Math.ceil(count * 1.15)) {
    const candidate = inColumns(rows, count);
    if (extent(candidate) < extent(best)) best = candidate;
  }
  return best;
}

// Sets each frame's box and each node's `place`, with the frames on shelves. Returns the size of the whole.
function layOut(frames, aspect) {
  for (const frame of frames) {
    Object.assign(frame, layOutFrame(frame.nodes, aspect));
    frame.width = Math.max(frame.width, (frame.title.length + 3) * FRAME.letter);
  }
  const area = frames.reduce((sum, { width, height }) => sum + (width + FRAME.gap) * (height + FRAME.gap), 0);
  const shelf = Math.sqrt(area * aspect) * 1.2;
  let [x, y, width, height] = [FRAME.gap, FRAME.gap, 0, 0];
  for (const frame of frames) {
    if (x > FRAME.gap && x + frame.width > Math.max(shelf, width)) [x, y] = [FRAME.gap, height];
    Object.assign(frame, { x, y });
    frame.places.forEach((place, position) => {
      frame.nodes[position].place = { x: x + place.x, y: y + place.y, left: x + place.left, right: x + place.right };
    });
    x += frame.width + FRAME.gap;
    width = Math.max(width, x);
    height = Math.max(height, y + frame.height + FRAME.gap);
  }
  return { width, height };
}

function edgePath(from, to) {
  const [start, end] = [from.y + BOX.height / 2, to.y - BOX.height / 2];
  const gap = (PITCH.y - BOX.height) / 2;
  if (from.left !== to.left) {
    return `M${from.x} ${start}v${gap}H${from.right}V${end - gap}H${to.x}v${gap}`;
  }
  if (to.y - from.y === PITCH.y) {
    return `M${from.x} ${start}C${from.x} ${end} ${to.x} ${start} ${to.x} ${end}`;
  }
  // An edge that skips rows goes round them, on the side that its start is nearer to.
  const side = from.x > (from.left + from.right) / 2 ? 1 : -1;
  const lane = (side > 0 ? from.right : from.left) - (side * GUTTER) / 3;
  const bend = (place) => place.x + (side * BOX.width) / 3;
  return `M${bend(from)} ${start}v${gap / 2}H${lane}V${end - gap / 2}H${bend(to)}v${gap / 2}`;
}
