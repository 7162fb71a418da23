// Memory over time. A column of pixels shows the fullest of the slices that it covers, so no zoom hides a peak.

const timeline = (() => {
  const canvas = byId('timeline');
  const [LEFT, TOP, BOTTOM, LEAST_SLICES] = [66, 18, 22, 8];
  const EVENT_COLOURS = { fatal: 'bad', recovered: 'warn', rescued: 'good', mark: 'soft' };
  let slices = [];
  let [from, to] = [0, 1];
  let dragStart = null;

  const plotWidth = () => canvas.clientWidth - LEFT;
  const sliceAt = (x) => from + (Math.min(Math.max(x - LEFT, 0), plotWidth()) / plotWidth()) * (to - from);
  const xOf = (timeUs) => LEFT + ((timeUs / state.view.slice - from) / (to - from)) * plotWidth();
  const total = (slice) => slice.bands.reduce((sum, bytes) => sum + bytes, 0);

  function fullest(start, end) {
    const first = Math.min(Math.floor(start), slices.length - 1);
    return slices.slice(first, Math.max(Math.ceil(end), first + 1)).reduce((best, slice) => (total(slice) > total(best) ? slice : best));
  }

  function drawAxes(pen, most, yOf) {
    pen.fillStyle = themeColour('soft');
    pen.textAlign = 'right';
    const step = 2 ** Math.ceil(Math.log2(most / 6));
    for (let bytes = 0; bytes <= most; bytes += step) pen.fillText(sizeText(bytes), LEFT - 8, yOf(bytes) + 4);
    const stepUs = ((to - from) * state.view.slice) / 6;
    for (let tick = 0; tick <= 6; tick++) {
      const timeUs = from * state.view.slice + tick * stepUs;
      pen.textAlign = tick === 0 ? 'left' : tick === 6 ? 'right' : 'center';
      pen.fillText(timeText(timeUs, stepUs / 2), xOf(timeUs), canvas.clientHeight - 5);
    }
    if (state.view.total > most) return;
    pen.textAlign = 'left';
    pen.fillText(`the card: ${sizeText(state.view.total)}`, LEFT + 4, yOf(state.view.total) - 5);
    for (let x = LEFT; x < canvas.clientWidth; x += 8) pen.fillRect(x, yOf(state.view.total), 4, 1);
  }

  function draw(dragEnd) {
    const pen = penFor(canvas);
    const shown = slices.slice(Math.floor(from), Math.ceil(to));
    const highest = Math.max(1024, ...shown.map((slice) => Math.max(slice.held, total(slice))));
    const most = highest > state.view.total / 4 ? Math.max(highest, state.view.total) : highest * 1.1;
    const yOf = (bytes) => TOP + (1 - bytes / most) * (canvas.clientHeight - TOP - BOTTOM);
    const gap = themeColour('gap');
    for (let x = LEFT; x < canvas.clientWidth; x++) {
      const slice = fullest(sliceAt(x), sliceAt(x + 1));
      pen.fillStyle = gap;
      pen.fillRect(x, yOf(slice.held), 1, yOf(0) - yOf(slice.held));
      let below = 0;
      for (const band of [...slice.bands.keys()].map((index) => (index + 1) % slice.bands.length)) {
        pen.fillStyle = band ? PALETTE[band - 1] : NEUTRAL;
        pen.fillRect(x, yOf(below + slice.bands[band]), 1, yOf(below) - yOf(below + slice.bands[band]));
        below += slice.bands[band];
      }
    }
    drawAxes(pen, most, yOf);
    for (const [timeUs, kind] of state.view.events.filter(([timeUs]) => xOf(timeUs) >= LEFT)) {
      const x = Math.min(xOf(timeUs), canvas.clientWidth - 4);
      pen.fillStyle = themeColour(EVENT_COLOURS[kind]);
      pen.fillRect(x - 1, 4, kind === 'mark' ? 1 : 2, kind === 'mark' ? TOP - 4 : yOf(0) - 4);
      pen.fillRect(x - 4, 0, 8, 8);
    }
    if (dragEnd !== undefined) {
      pen.fillStyle = '#8888';
      pen.fillRect(dragStart, TOP, dragEnd - dragStart, yOf(0) - TOP);
    }
    const [startUs, endUs] = [from * state.view.slice, to * state.view.slice];
    byId('range').textContent = `Showing ${timeText(startUs, (endUs - startUs) / 10)} to ${timeText(endUs, (endUs - startUs) / 10)}, which peaks at ${sizeText(total(fullest(from, to)))}.`;
  }

  function zoom(start, end) {
    const width = Math.min(Math.max(end - start, LEAST_SLICES), slices.length);
    from = Math.min(Math.max((start + end - width) / 2, 0), slices.length - width);
    to = from + width;
    draw();
  }

  function describe(event) {
    const slice = fullest(sliceAt(event.offsetX), sliceAt(event.offsetX + 1));
    const near = state.view.events.filter(([timeUs]) => Math.abs(xOf(timeUs) - event.offsetX) < 8).slice(0, 4);
    const bands = state.view.bands.map((name, band) => [data.names[name], slice.bands[band]]).filter(([, bytes]) => bytes);
    showTip(
      event,
      element('b', {}, `${timeText(sliceAt(event.offsetX) * state.view.slice, state.view.slice)}: ${sizeText(total(slice))} live`),
      ...near.map(([, kind, text]) => element('b', {}, `${kind}: ${text}`)),
      ...bands.map(([label, bytes]) => [swatch(siteColour(label)), `${sizeText(bytes)}  ${label}`]),
    );
  }

  canvas.addEventListener('pointerdown', (event) => {
    dragStart = event.offsetX;
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener('pointermove', (event) => (dragStart === null ? describe(event) : draw(event.offsetX)));
  canvas.addEventListener('pointerleave', hideTip);
  canvas.addEventListener('pointerup', (event) => {
    const ends = [dragStart === null ? event.offsetX : dragStart, event.offsetX].sort((a, b) => a - b);
    dragStart = null;
    if (ends[1] - ends[0] > 4) zoom(sliceAt(ends[0]), sliceAt(ends[1]));
    else draw();
  });
  canvas.addEventListener('keydown', (event) => {
    const moves = { '+': [1, -1], '=': [1, -1], '-': [-2, 2], ArrowLeft: [-1, -1], ArrowRight: [1, 1], 0: [-1e6, 1e6] };
    const move = moves[event.key];
    if (!move || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    zoom(from + (move[0] * (to - from)) / 4, to + (move[1] * (to - from)) / 4);
  });
  byId('whole').addEventListener('click', () => zoom(0, slices.length));

  function show() {
    slices = new Array(state.view.slices);
    for (const [first, held, ...bands] of state.view.points) slices.fill({ held, bands }, first);
    const kinds = [...new Set(state.view.events.map(([, kind]) => kind))];
    const keys = state.view.bands.map((name) => data.names[name]).filter((_, band) => slices.some((slice) => slice.bands[band]));
    byId('legend').replaceChildren(
      ...keys.map((label) => element('span', {}, swatch(siteColour(label)), label)),
      element('span', {}, swatch('var(--gap)'), 'held but idle (cache, pools, rounding, trapped)'),
      ...kinds.map((kind) => element('span', {}, swatch(`var(--${EVENT_COLOURS[kind]})`), kind === 'mark' ? 'mark' : `${kind} failure`)),
    );
    zoom(0, slices.length);
  }

  return { show, draw };
})();
