// The verdict, and the choices that drive the rest of the page.

function ledgerRow(row) {
  const colour = row.kind === 'free' ? 'var(--good)' : siteColour(row.holder);
  const fill = element('div', { style: `width: ${(100 * Math.max(row.bytes, 0)) / data.total}%; background: ${colour}` });
  const className = `holder ${row.holder === data.verdict.site ? 'culprit' : ''}`;
  return element('div', { className, title: `${row.holder} ${row.detail || ''}` }, element('span', {}, row.holder), element('div', { className: 'meter' }, fill), element('span', {}, sizeText(row.bytes)));
}

function showVerdict() {
  const { verdict } = data;
  const items = (texts) => texts.map((text) => element('li', {}, text));
  document.title = `${data.headline} · cudaspy`;
  byId('headline').className = data.outcome === 'fatal' ? 'fatal' : verdict.name === 'no-oom' ? 'healthy' : 'other';
  byId('headline').append(data.headline, element('small', {}, `${verdict.name}, ${verdict.basis}`));
  byId('summary').textContent = verdict.summary;
  if (data.failed) byId('advice').append(element('h3', {}, 'Failed'), element('p', {}, data.failed));
  if (verdict.advice.length) byId('advice').append(element('h3', {}, 'Do'), element('ul', {}, ...items(verdict.advice)));
  for (const finding of verdict.also) byId('advice').append(element('h3', {}, `Also: ${finding.name}`), element('p', {}, finding.summary));
  if (verdict.evidence.length) byId('advice').append(element('h3', {}, 'Seen'), element('ul', {}, ...items(verdict.evidence)));
  if (data.total) byId('ledger').append(element('h3', {}, `${data.card}: ${sizeText(data.total)}`), ...data.ledger.map(ledgerRow));
  byId('notes').append(...items(data.notes));
}

function showMoment() {
  state.moment = state.view.moments[byId('moment').selectedIndex];
  flame.show();
  map.show();
}

function showView() {
  state.view = data.views[byId('view').selectedIndex];
  byId('about').textContent = state.view.about;
  byId('moment').replaceChildren(...state.view.moments.map((moment) => element('option', {}, moment.name)));
  timeline.show();
  sites.show();
  showMoment();
}

function redraw() {
  if (!state.view) return;
  timeline.draw();
  map.show();
}

document.documentElement.classList.toggle('dark', window.matchMedia('(prefers-color-scheme: dark)').matches);
byId('theme').addEventListener('click', () => {
  document.documentElement.classList.toggle('dark');
  redraw();
});
window.addEventListener('resize', redraw);
byId('view').addEventListener('change', showView);
byId('moment').addEventListener('change', showMoment);
showVerdict();
byId('view').append(...data.views.map((view) => element('option', {}, view.label)));
byId('view').selectedIndex = data.firstView;
byId('detail').hidden = !state.view;
if (state.view) showView();
