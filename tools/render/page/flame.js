// What was live, by stack, with callers on top.

const flame = (() => {
  const [ROW_PIXELS, LEAST_SHARE, LABELLED_SHARE] = [24, 0.004, 0.03];

  function buildTree() {
    const root = { label: 'everything', bytes: 0, blocks: 0, children: new Map(), parent: null };
    for (const [bytes, blocks, site, ...frames] of state.moment.stacks) {
      const wanted = frames.filter((frame) => byId('libraries').checked || frame % 2 === 0);
      let node = root;
      for (const frame of [null, ...(wanted.length ? wanted.reverse() : [site * 2])]) {
        if (frame !== null && !node.children.has(frame)) {
          node.children.set(frame, { label: data.names[frame >> 1], bytes: 0, blocks: 0, children: new Map(), parent: node });
        }
        node = frame === null ? root : node.children.get(frame);
        node.bytes += bytes;
        node.blocks += blocks;
      }
    }
    return root;
  }

  function box(node, row, left, width) {
    const text = `${node.label}: ${sizeText(node.bytes)} in ${node.blocks} block${node.blocks === 1 ? '' : 's'}`;
    const colour = siteColour(node.label);
    const tint = colour === NEUTRAL ? '' : `background: ${colour}88`;
    const button = element('button', { type: 'button', style: `top: ${row * ROW_PIXELS}px; left: ${left * 100}%; width: ${width * 100}%; ${tint}` }, width > LABELLED_SHARE ? text : '');
    button.setAttribute('aria-label', text);
    button.addEventListener('click', () => draw(node).focus());
    button.addEventListener('pointermove', (event) => showTip(event, text));
    button.addEventListener('pointerleave', hideTip);
    return button;
  }

  // Returns the box of the node in focus.
  function draw(focus) {
    const callers = [];
    for (let node = focus.parent; node; node = node.parent) callers.unshift(node);
    const boxes = callers.map((node, row) => box(node, row, 0, 1));
    let rows = 0;
    const place = (node, row, start) => {
      const width = focus.bytes ? node.bytes / focus.bytes : 1;
      if (width < LEAST_SHARE) return;
      boxes.push(box(node, row, start, width));
      rows = Math.max(rows, row + 1);
      let left = start;
      for (const child of [...node.children.values()].sort((a, b) => b.bytes - a.bytes)) {
        place(child, row + 1, left);
        left += child.bytes / focus.bytes;
      }
    };
    place(focus, callers.length, 0);
    byId('flame').replaceChildren(...boxes);
    byId('flame').style.height = `${rows * ROW_PIXELS}px`;
    return boxes[callers.length];
  }

  const show = () => draw(buildTree());
  byId('libraries').addEventListener('change', show);
  return { show };
})();
