/** `count` bodies, each the text of its number. */
export const numbers = (count, from = 0) => Array.from({ length: count }, (_, i) => String(from + i));
