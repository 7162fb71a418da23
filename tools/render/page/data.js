// The run's data, and its flat lists as objects.

import { byId } from '#page/dom';

/** @type {Data} */
export const data = JSON.parse(byId('data').textContent ?? '');

/** A flat list, `width` numbers at a time. @param {number[]} numbers @param {number} width */
export function items(numbers, width, start = 0) {
  const list = [];
  for (let at = start; at < numbers.length; at += width) list.push(numbers.slice(at, at + width));
  return list;
}

/** In a sorted list, the index of the last value that is no greater, or 0. @param {number[]} values @param {number} value */
export function lastAtMost(values, value) {
  let [low, high] = [0, values.length];
  while (high - low > 1) {
    const middle = (low + high) >> 1;
    if (values[middle] <= value) low = middle;
    else high = middle;
  }
  return low;
}

/**
 * Works it out once for each object.
 * @template {object} Key, Value
 * @param {(key: Key) => Value} compute
 * @returns {(key: Key) => Value}
 */
export function remembered(compute) {
  const known = new WeakMap();
  return (key) => {
    if (!known.has(key)) known.set(key, compute(key));
    return known.get(key);
  };
}

/** @param {View} view @param {number} trace */
export const traceSite = (view, trace) => view.traces[2 * trace];

/** @param {View} view @param {number} trace */
export const traceStack = (view, trace) => view.traces[2 * trace + 1];

/** What names it in the page's address. @param {View} view @param {Moment} moment */
export const momentKey = (view, moment) => moment.id ?? String(view.moments.indexOf(moment));

export const momentsInOrder = remembered((/** @type {View} */ view) =>
  [...view.moments].sort((one, other) => one.time_us - other.time_us || Number('id' in one) - Number('id' in other)),
);

/** The moment that stands for that time, or failing that the nearest. @param {View} view @param {number} timeUs */
export function momentAt(view, timeUs) {
  const distance = (/** @type {Moment} */ moment) => Math.abs(moment.time_us - timeUs);
  return (
    view.moments.findLast((moment) => (moment.from_us ?? Infinity) <= timeUs) ??
    view.moments.reduce((best, moment) => (distance(moment) < distance(best) ? moment : best))
  );
}

/** Each site's sum. @param {View} view @param {number[]} shares */
export function sumBySite(view, shares) {
  const [bytes, blocks] = [new Float64Array(view.sites.length), new Float64Array(view.sites.length)];
  for (let at = 0; at < shares.length; at += 3) {
    bytes[traceSite(view, shares[at])] += shares[at + 1];
    blocks[traceSite(view, shares[at])] += shares[at + 2];
  }
  return { bytes, blocks };
}

/** @param {View} view @param {Moment} moment @param {number} site */
export function siteBytes(view, { shares }, site) {
  let bytes = 0;
  for (let at = 0; at < shares.length; at += 3) if (traceSite(view, shares[at]) === site) bytes += shares[at + 1];
  return bytes;
}

/** @param {Moment} moment */
export function ledgerRows(moment) {
  return items(moment.ledger, 7).map(([holder, detail, kind, role, site, blamed, bytes]) => ({
    holder: data.names[holder],
    detail: data.names[detail],
    kind: data.names[kind],
    role: data.names[role],
    site,
    isBlamed: blamed === 1,
    bytes,
  }));
}

/** @param {number} number */
function frameOf(number) {
  const [caller, label, file, role] = data.frames.slice(4 * (number - 1), 4 * number);
  return {
    caller,
    label: data.names[label],
    file: data.names[file],
    isUsers: role === 0,
    isLibrary: role >= 2,
    isSystem: role === 3,
  };
}

/** From the innermost. @param {number} stack */
export function framesOf(stack) {
  const frames = [];
  for (let number = stack; number > 0; number = frames[frames.length - 1].caller) frames.push(frameOf(number));
  return frames;
}
