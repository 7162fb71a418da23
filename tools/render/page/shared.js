// The run's data, and what all the parts of the page use. Names only ever become text nodes.

const data = JSON.parse(document.getElementById('data').textContent);
const state = { view: data.views[data.firstView], moment: null };
const NEUTRAL = '#8b929c';
const PALETTE = ['#3b82d6', '#e8872b', '#2fa877', '#c459b4', '#c9a820', '#26a7bd', '#8a6be0', '#dd5f72', '#7ca533'];

function byId(id) {
  return document.getElementById(id);
}

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function sizeText(bytes) {
  const units = ['B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB'];
  const power = Math.min(Math.floor(Math.log2(Math.max(Math.abs(bytes), 1)) / 10), units.length - 1);
  const value = bytes / 1024 ** power;
  return `${value.toFixed(Number.isInteger(value) || Math.abs(value) >= 100 ? 0 : 1)} ${units[power]}`;
}

// With enough digits to tell apart two times that are `stepUs` apart.
function timeText(timeUs, stepUs) {
  const [unit, name] = timeUs >= 72e8 ? [36e8, 'h'] : timeUs >= 12e7 ? [6e7, 'min'] : timeUs >= 1e6 ? [1e6, 's'] : [1e3, 'ms'];
  return `${(timeUs / unit).toFixed(Math.min(Math.max(Math.ceil(Math.log10(unit / stepUs)), 0), 6))} ${name}`;
}

function themeColour(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
}

// A site has one colour throughout the page; only those with a band in the timeline have their own.
function siteColour(label) {
  const band = state.view ? state.view.bands.findIndex((name) => data.names[name] === label) : -1;
  return band > 0 ? PALETTE[band - 1] : NEUTRAL;
}

function swatch(colour) {
  return element('span', { className: 'swatch', style: `background: ${colour}` });
}

function showTip(event, ...lines) {
  const tip = byId('tip');
  tip.replaceChildren(...lines.map((line) => element('div', {}, ...[].concat(line))));
  tip.hidden = false;
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 14, window.innerWidth - tip.offsetWidth - 20))}px`;
  tip.style.top = `${Math.max(0, Math.min(event.clientY + 14, window.innerHeight - tip.offsetHeight - 8))}px`;
}

function hideTip() {
  byId('tip').hidden = true;
}

// Clears the canvas, and returns a pen that draws in CSS pixels.
function penFor(canvas) {
  const scale = window.devicePixelRatio;
  canvas.width = canvas.clientWidth * scale;
  canvas.height = canvas.clientHeight * scale;
  const pen = canvas.getContext('2d');
  pen.scale(scale, scale);
  pen.font = '12px system-ui, sans-serif';
  return pen;
}
