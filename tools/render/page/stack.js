// A whole stack. The program's own frames matter most, so runs of libraries' frames start folded.

import { framesOf } from '#page/data';
import { element } from '#page/dom';
import { countText } from '#page/format';

/** @typedef {ReturnType<typeof framesOf>[number]} Frame */

/** Packages' frames say the most near the call. Further out they fold with the libraries'. */
const OPEN_PACKAGE_FRAMES = 3;

/** @param {Frame} frame */
function line({ label, file, isLibrary }) {
  return element('li', { class: isLibrary && 'soft', title: file || false }, label);
}

/** @param {Frame[]} frames */
function folded(frames) {
  const summary = element('summary', {}, countText(frames.length, 'library frame'));
  return element('li', {}, element('details', {}, summary, element('ol', {}, ...frames.map(line))));
}

/** Innermost first, as in the text report. @param {number} stack */
export function stackList(stack) {
  const frames = framesOf(stack);
  if (!frames.length) return element('p', { class: 'hint' }, 'The page has no stack for this.');
  if (frames.every((frame) => frame.isLibrary)) return element('ol', { class: 'stack' }, ...frames.map(line));
  const open = frames.filter((frame) => !frame.isLibrary && !frame.isUsers).slice(0, OPEN_PACKAGE_FRAMES);
  const folds = (/** @type {Frame} */ frame) => !frame.isUsers && !open.includes(frame);
  /** @type {Frame[][]} */
  const runs = [];
  for (const frame of frames) {
    const last = runs.at(-1);
    if (last && folds(frame) && folds(last[0])) last.push(frame);
    else runs.push([frame]);
  }
  return element('ol', { class: 'stack' }, ...runs.map((run) => (run.length > 1 ? folded(run) : line(run[0]))));
}
