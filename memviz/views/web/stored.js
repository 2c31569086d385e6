// A dashboard whose parts and answers are stored, as gzipped JSON.

const fromBase64 = (text) => Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));

export async function unpack(packed) {
  const text = await new Response(new Blob([fromBase64(packed)]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
  return JSON.parse(text, (_, value) => (typeof value?.$bytes === "string" ? new DataView(fromBase64(value.$bytes).buffer) : value));
}

export const storedSource = ({ parts, whatifs, stacks, keepers }, id, isDark) => ({ id, parts: () => parts, whatIfs: whatifs, stacks, keepers, isDark });
