// Each page or segment as a tile, with its blocks in their sites' colours and its gaps hatched.

const map = (() => {
  const canvas = byId('map');
  const [TILE_PIXELS, SPACE, PAGE_BYTES, ROWS_MOST] = [18, 3, 2 ** 21, 16];
  let cells = [];
  let chosen = -1;

  // A tile's width follows the square root of its size, so that pages and huge segments fit in one picture.
  function layOut() {
    cells = [];
    const spans = state.moment.spans.map(([isCache, address, ...fields]) => {
      const pieces = fields.filter((_, index) => index % 2 === 0).map((bytes, index) => ({ bytes, name: fields[2 * index + 1] }));
      return { isCache, address, pieces, bytes: pieces.reduce((sum, piece) => sum + piece.bytes, 0) };
    });
    const weight = (span) => Math.sqrt(Math.max(span.bytes / PAGE_BYTES, 1));
    const scale = Math.min(60, (canvas.clientWidth * ROWS_MOST * 0.6) / spans.reduce((sum, span) => sum + weight(span), 1));
    let [x, y, count] = [0, 0, 0];
    for (const span of spans) {
      const width = Math.min(Math.max(Math.round(scale * weight(span)), span.pieces.length > 1 ? 40 : 8), canvas.clientWidth);
      if (x + width > canvas.clientWidth) [x, y] = [0, y + TILE_PIXELS + SPACE];
      if (y >= ROWS_MOST * (TILE_PIXELS + SPACE)) break;
      let offset = 0;
      for (const piece of span.pieces) {
        cells.push({ x: x + (offset / span.bytes) * width, y, width: (piece.bytes / span.bytes) * width, piece, span, offset });
        offset += piece.bytes;
      }
      x += width + SPACE;
      count++;
    }
    canvas.style.height = `${cells.length ? cells[cells.length - 1].y + TILE_PIXELS + 2 : 0}px`;
    byId('map-about').textContent =
      `${count < state.moment.spanCount ? `${count} of ` : ''}${state.moment.spanCount} runs of pages and segments ${state.moment.name}, the most wasteful first. ` +
      'Hatched space is idle, and cannot go back to the driver while a block beside it is live.';
  }

  function hatching(pen) {
    const tile = element('canvas', { width: 6, height: 6 });
    const tilePen = tile.getContext('2d');
    tilePen.fillStyle = themeColour('panel');
    tilePen.fillRect(0, 0, 6, 6);
    tilePen.fillStyle = themeColour('line');
    for (let step = 0; step < 6; step++) tilePen.fillRect(step, 5 - step, 2, 1);
    return pen.createPattern(tile, 'repeat');
  }

  function draw() {
    const pen = penFor(canvas);
    if (!cells.length) return;
    const gaps = hatching(pen);
    // Blocks go on top, at least two pixels wide: the tiny one that pins a segment is the one to see.
    for (const blocks of [false, true]) {
      for (const cell of cells.filter(({ piece }) => Boolean(piece.name) === blocks)) {
        pen.fillStyle = blocks ? siteColour(data.names[cell.piece.name - 1]) : gaps;
        pen.fillRect(cell.x, cell.y, blocks ? Math.max(cell.width - 0.5, 2) : cell.width, TILE_PIXELS);
      }
    }
    pen.strokeStyle = themeColour('ink');
    if (chosen >= 0) pen.strokeRect(cells[chosen].x, cells[chosen].y, Math.max(cells[chosen].width, 2), TILE_PIXELS);
  }

  function describe({ piece, span, offset }) {
    const place = `at 0x${(span.address + offset).toString(16)}, in ${sizeText(span.bytes)} of ${span.isCache ? "PyTorch's cache" : "the driver's pages"}`;
    return [`${piece.name ? data.names[piece.name - 1] : 'idle'}: ${sizeText(piece.bytes)}`, place];
  }

  canvas.addEventListener('pointermove', (event) => {
    const under = cells.filter(({ x, y, width }) => event.offsetY >= y && event.offsetY < y + TILE_PIXELS && event.offsetX >= x - 1 && event.offsetX <= x + Math.max(width, 3));
    const cell = under.find(({ piece }) => piece.name) || under[0];
    if (cell) showTip(event, ...describe(cell));
    else hideTip();
  });
  canvas.addEventListener('pointerleave', hideTip);
  canvas.addEventListener('keydown', (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!step || !cells.length) return;
    event.preventDefault();
    chosen = Math.min(Math.max(chosen + step, 0), cells.length - 1);
    byId('owner').textContent = describe(cells[chosen]).join(' ');
    draw();
  });

  function show() {
    chosen = -1;
    byId('owner').textContent = '';
    layOut();
    draw();
  }

  return { show };
})();
