// The comparison as an SVG: a group of bars for each load, on that load's own linear scale.
import { BROKERS } from "./brokers.mjs";

const COLORS = { mantou: "#d9480f", nats: "#1971c2", rabbitmq: "#5c940d", activemq: "#868e96" };
const [WIDTH, MARGIN, COLUMNS, BAR_HEIGHT, NAME_WIDTH, FIGURE_WIDTH] = [900, 20, 3, 18, 68, 76];
const PANEL_WIDTH = (WIDTH - 2 * MARGIN) / COLUMNS;

export const formatFigure = (figure) => figure.toLocaleString("en", { maximumSignificantDigits: 3 });

function panel({ load, unit, figures }) {
  const largest = Math.max(...Object.values(figures));
  const bars = Object.entries(figures).map(([name, figure], index) => {
    const top = 26 + index * BAR_HEIGHT;
    const width = Math.max(1, Math.round((figure / largest) * (PANEL_WIDTH - NAME_WIDTH - FIGURE_WIDTH)));
    return (
      `<text y="${top + 11}">${BROKERS[name].title}</text>` +
      `<rect x="${NAME_WIDTH}" y="${top}" width="${width}" height="${BAR_HEIGHT - 4}" rx="2" fill="${COLORS[name]}"/>` +
      `<text x="${NAME_WIDTH + width + 5}" y="${top + 11}">${formatFigure(figure)}</text>`
    );
  });
  const title = `<tspan font-weight="bold">${load}</tspan><tspan dx="6" fill="#666">${unit}</tspan>`;
  return `<text y="16">${title}</text>${bars.join("")}`;
}

/** `rows` are `{ load, unit, figures }`, with a figure for each broker that ran the load. */
export function chart(title, rows) {
  const panelHeight = 42 + BAR_HEIGHT * Math.max(...rows.map((row) => Object.keys(row.figures).length));
  const height = 50 + panelHeight * Math.ceil(rows.length / COLUMNS);
  const panels = rows.map((row, index) => {
    const [x, y] = [MARGIN + PANEL_WIDTH * (index % COLUMNS), 44 + panelHeight * Math.floor(index / COLUMNS)];
    return `<g transform="translate(${Math.round(x)} ${y})">${panel(row)}</g>`;
  });
  return `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${WIDTH} ${height}" role="img" \
font-family="system-ui, sans-serif" font-size="12" fill="#222">
<title>${title}</title>
<rect width="100%" height="100%" rx="6" fill="#fff"/>
<text x="${MARGIN}" y="28" font-size="15" font-weight="bold">${title}</text>
${panels.join("\n")}
</svg>
`;
}
