// The Markdown that models commonly write, as DOM nodes. No text is ever parsed as HTML.

const MAX_DEPTH = 16;

// Spans have a bounded length, so that unmatched marks cost linear time. Emphasis never starts or
// ends inside a word, nor ends on the second star that closes bold text within it.
const EMPHASIS = new RegExp(
  /(?<![\w*])(?<mark>\*{1,3}|_{1,2}|~~)(?![\s*]|__)(?<inner>.{1,1000}?)/.source +
    /(?<![\s\\]|\*\*[^*]{1,200}\*)\k<mark>(?![\w*])/.source,
);
const SPAN = new RegExp(
  [
    /\\(?<escaped>[\\`*_~#|$])/,
    /(?<!`)(?<ticks>`+)(?!`)(?<code>.{1,1000}?)(?<!`)\k<ticks>(?!`)/,
    /!?\[(?<label>[^\[\]]{0,1000})\]\((?<url>https?:\/\/(?:[^\s()]|\([^\s()]*\)){1,2000})\)/,
    EMPHASIS,
  ]
    .map((pattern) => pattern.source)
    .join("|"),
  "gs",
);

function span({ escaped, code, label, url, mark, inner }, depth) {
  if (escaped) return escaped;
  if (code) return element("code", {}, [code]);
  // An image becomes a link too, since fetching it would tell its host about the conversation.
  if (url) {
    const properties = { href: url, title: url, target: "_blank", rel: "noreferrer" };
    return element("a", properties, label ? spans(label, depth) : [url]);
  }
  const children = spans(inner, depth);
  if (mark === "~~") return element("del", {}, children);
  if (mark === "***") return element("strong", {}, [element("em", {}, children)]);
  return element(mark.length === 2 ? "strong" : "em", {}, children);
}

function spans(text, depth = 0) {
  if (depth > MAX_DEPTH) return [text];
  const nodes = [];
  let end = 0;
  for (const match of text.matchAll(SPAN)) {
    nodes.push(text.slice(end, match.index), span(match.groups, depth + 1));
    end = match.index + match[0].length;
  }
  return [...nodes, text.slice(end)];
}

// Each reader below takes its block's lines from the front of `lines`.

const FENCE = /^( *)(`{3,}|~{3,}(?!~))([^`]*)$/;
const HEADING = /^ {0,3}(#{1,6}) +(.*)/s;
const RULE = /^ {0,3}([-*_])(?: *\1){2,} *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( *)(?:[-*+]|(\d{1,9})[.)]) +/;
const TABLE_RULE = /^(?=.*\|)(?=.*-)[-|: ]+$/;

const indentOf = (line) => line.search(/[^ ]|$/);
const unindent = (line, most) => line.slice(Math.min(indentOf(line), most));

function takeWhile(lines, belongs) {
  const end = lines.findIndex((line, index) => !belongs(line, index));
  return lines.splice(0, end < 0 ? lines.length : end);
}

function readCode(lines) {
  const [, indent, fence, language] = FENCE.exec(lines.shift());
  const closing = new RegExp(`^ {0,${indent.length + 3}}${fence}+\\s*$`);
  const code = takeWhile(lines, (line) => !closing.test(line))
    .map((line) => unindent(line, indent.length))
    .join("\n");
  lines.shift();
  return element("div", { className: "code", dir: "ltr" }, [
    element("div", { className: "note" }, [language.trim(), copyButton(() => code)]),
    element("pre", {}, [element("code", {}, [code])]),
  ]);
}

function readHeading(lines) {
  const [, marks, text] = HEADING.exec(lines.shift());
  return element(`h${Math.min(marks.length + 1, 6)}`, {}, spans(text));
}

function readRule(lines) {
  lines.shift();
  return element("hr");
}

function readQuote(lines, depth) {
  const quoted = takeWhile(lines, (line) => QUOTE.test(line));
  const inside = quoted.map((line) => line.replace(QUOTE, ""));
  return element("blockquote", {}, blocks(inside, depth + 1));
}

function readList(lines, depth) {
  const start = ITEM.exec(lines[0])[2];
  const list = start ? element("ol", { start }) : element("ul");
  for (let item; (item = ITEM.exec(lines[0] ?? "")) && !item[2] === !start; ) {
    const [marker, indent] = item;
    const first = lines.shift().slice(marker.length);
    const rest = takeWhile(lines, (line) => !line.trim() || indentOf(line) > indent.length + 1);
    const inside = [first, ...rest.map((line) => unindent(line, marker.length))];
    list.append(element("li", {}, blocks(inside, depth + 1)));
  }
  return list;
}

function readTable(lines) {
  const row = (tag, line) => {
    const cells = line.trim().replace(/^\||(?<!\\)\|$/g, "").split(/(?<!\\)\|/);
    return element("tr", {}, cells.map((cell) => element(tag, {}, spans(cell.trim()))));
  };
  const [head, , ...body] = takeWhile(lines, (line) => line.includes("|"));
  const rows = [row("th", head), ...body.map((line) => row("td", line))];
  return element("div", { className: "table" }, [element("table", {}, rows)]);
}

function readParagraph(lines) {
  const continues = (line, index) => line.trim() && (!index || !readerFor(line, lines[index + 1]));
  return element("p", {}, spans(takeWhile(lines, continues).join("\n")));
}

function readerFor(line, next = "") {
  if (FENCE.test(line)) return readCode;
  if (HEADING.test(line)) return readHeading;
  if (RULE.test(line)) return readRule;
  if (QUOTE.test(line)) return readQuote;
  if (ITEM.test(line)) return readList;
  if (line.includes("|") && TABLE_RULE.test(next)) return readTable;
  return null;
}

function blocks(lines, depth) {
  if (depth > MAX_DEPTH) return [lines.join("\n")];
  const nodes = [];
  while (lines.length) {
    if (!lines[0].trim()) lines.shift();
    else nodes.push((readerFor(lines[0], lines[1]) ?? readParagraph)(lines, depth));
  }
  return nodes;
}

// Blocks that did not change stay, so that a selection in them outlasts a growing reply. They are
// compared as they were made, since a Copy button changes its label.
function showMarkdown(parent, text) {
  const nodes = blocks(text.split(/\r?\n/), 0);
  let kept = 0;
  while (nodes[kept]?.isEqualNode(parent.children[kept]?.asMade ?? null)) kept++;
  while (parent.children.length > kept) parent.lastChild.remove();
  for (const node of nodes.slice(kept))
    parent.append(Object.assign(node, { asMade: node.cloneNode(true) }));
}
