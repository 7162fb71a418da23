// The table of sites.

const sites = (() => {
  const [ROWS_MOST, FILE] = [100, 6];
  const count = (value) => value.toLocaleString('en');
  const COLUMNS = [
    ['Site', (name) => data.names[name]],
    ['At the peak', sizeText],
    ['Its own peak', sizeText],
    ['At the end', sizeText],
    ['Allocations', count],
    ['Frees', count],
  ];
  let [column, direction] = [1, -1];

  function show() {
    const words = byId('search').value.toLowerCase().split(/\s+/);
    const rows = state.view.sites.filter((row) => words.every((word) => `${data.names[row[0]]} ${data.names[row[FILE]]}`.toLowerCase().includes(word)));
    rows.sort((a, b) => direction * (column ? a[column] - b[column] : data.names[a[0]].localeCompare(data.names[b[0]])));
    const lines = rows.slice(0, ROWS_MOST).map((row) => {
      const cells = COLUMNS.map(([, format], index) => element('td', {}, format(row[index])));
      cells[0].prepend(swatch(siteColour(data.names[row[0]])));
      cells[0].title = data.names[row[FILE]];
      return element('tr', {}, ...cells);
    });
    byId('sites').tBodies[0].replaceChildren(...lines);
    [...byId('sites').tHead.rows[0].cells].forEach((heading, index) => {
      heading.setAttribute('aria-sort', index !== column ? 'none' : direction < 0 ? 'descending' : 'ascending');
    });
    const left = state.view.siteCount - state.view.sites.length;
    byId('site-count').textContent = `${lines.length} of ${state.view.siteCount} sites.${left ? ` The ${left} smallest are only in the CSV export.` : ''}`;
  }

  COLUMNS.forEach(([title], index) => {
    const button = element('button', { type: 'button' }, title);
    button.addEventListener('click', () => {
      [column, direction] = [index, index === column ? -direction : index ? -1 : 1];
      show();
    });
    byId('sites').tHead.rows[0].append(element('th', { scope: 'col' }, button));
  });
  byId('search').addEventListener('input', show);
  return { show };
})();
