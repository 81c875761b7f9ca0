// The lines of a history's tree. A lane runs down from a checkpoint to its parent.

const ROW_HEIGHT = 48; // As in layout.css.
const LANE_WIDTH = 13;
const MAX_LANES = 7; // Further lanes are drawn on the last.

function shape(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

const xOf = (lane) => (Math.min(lane, MAX_LANES - 1) + 0.5) * LANE_WIDTH;

/** Return a drawing for each row. The rows are newest first, and `parent` names a `number`. */
export function laneDrawings(rows) {
  const awaited = []; // The number of the checkpoint that each lane leads to, or null.
  const middle = ROW_HEIGHT / 2;
  const shapes = rows.map((row) => {
    const lane = [awaited.indexOf(row.number), awaited.indexOf(null), awaited.length].find(
      (at) => at >= 0,
    );
    const x = xOf(lane);
    const lines = new Set();
    awaited.forEach((number, other) => {
      if (number === row.number) {
        lines.add(`M${xOf(other)} 0Q${xOf(other)} ${middle} ${x} ${middle}`);
        awaited[other] = null;
      } else if (number !== null) {
        lines.add(`M${xOf(other)} 0V${ROW_HEIGHT}`);
      }
    });
    awaited[lane] = row.parent;
    if (row.parent !== null) lines.add(`M${x} ${middle}V${ROW_HEIGHT}`);
    return [
      shape("path", { d: [...lines].join("") }),
      shape("circle", { cx: x, cy: middle, r: 4 }),
    ];
  });
  const width = Math.min(awaited.length, MAX_LANES) * LANE_WIDTH;
  return shapes.map((parts) => {
    const drawing = shape("svg", { width, height: ROW_HEIGHT, "aria-hidden": "true" });
    drawing.append(...parts);
    return drawing;
  });
}
