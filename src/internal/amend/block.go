package amend

import (
	"cmp"
	"slices"
	"strings"

	"gopkg.in/yaml.v3"

	"lxd-hostnet/src/spec"
)

const indentStep = "  "

// block is a key and its list, a row for each line. A list that the file has on one line, or between brackets, is laid out anew.
type block struct {
	// first and end are the lines of the file that it takes the place of.
	first, end int
	rows       []row
	indent     string // of its entries
	// isText means that it is a block of text, and no YAML list.
	isText   bool
	anchored bool
}

// row is one line.
type row struct {
	raw string
	// entries is empty for the key, a comment or a blank.
	entries, comment string
}

func rawOf(rows []row) []string {
	lines := make([]string, len(rows))
	for i, r := range rows {
		lines[i] = r.raw
	}
	return lines
}

func (b block) row(entries, comment string) row {
	text := entries
	if !b.isText {
		text = "- " + quoted(entries)
	}
	return row{withComment(b.indent+text, comment), entries, comment}
}

func withComment(line, comment string) string {
	if comment == "" {
		return line
	}
	return line + "  " + comment
}

func asComment(note string) string {
	if note = strings.Join(strings.Fields(note), " "); note == "" {
		return ""
	}
	return "# " + spec.Printable(note)
}

func quoted(text string) string {
	encoded, _ := yaml.Marshal(text) // a string always encodes
	return strings.TrimSpace(string(encoded))
}

func isEmpty(value *yaml.Node) bool {
	return value == nil || value.Kind == yaml.ScalarNode && (value.Tag == "!!null" || value.Value == "")
}

func isBlank(line string) bool {
	line = strings.TrimSpace(line)
	return line == "" || line[0] == '#'
}

func indentOf(line string) string { return line[:len(line)-len(strings.TrimLeft(line, " "))] }

// endOf finds the line after the last that belongs to a key's value. So does a comment that is indented under it.
func (f *file) endOf(key *yaml.Node) int {
	end := nextKeyLine(f.Root, key, len(f.Lines)+1) - 1
	for ; end > key.Line; end-- {
		line := f.Lines[end-1]
		trimmed := strings.TrimSpace(line)
		isOwn := len(indentOf(line)) >= key.Column || !isBlank(line) && trimmed != "..." && trimmed != "---"
		if trimmed != "" && isOwn {
			break
		}
	}
	return end
}

// nextKeyLine finds the first key after one, and not within its value.
func nextKeyLine(mapping, key *yaml.Node, otherwise int) int {
	for i := 0; mapping.Kind == yaml.MappingNode && i < len(mapping.Content); i += 2 {
		next := otherwise
		if i+2 < len(mapping.Content) {
			next = mapping.Content[i+2].Line
		}
		if mapping.Content[i] == key {
			return next
		} else if key.Line < next {
			return nextKeyLine(mapping.Content[i+1], key, next)
		}
	}
	return otherwise
}

// blockOf takes a nil key for one that a mapping lacks, which then goes at its end.
func (f *file) blockOf(mapping *yaml.Node, name string, key, value *yaml.Node) block {
	if key == nil {
		return f.newBlock(mapping, name)
	}
	b := block{first: key.Line - 1, end: f.endOf(key), anchored: value.Anchor != ""}
	lines := f.Lines[b.first:b.end]
	b.indent = indentOf(lines[0]) + indentStep
	if b.readList(lines, value) || b.readText(lines, value) {
		return b
	}
	if value.Kind == yaml.AliasNode {
		value = value.Alias
	}
	b.isText = f.isJujus()
	b.layOut(indentOf(lines[0])+quoted(key.Value), key, value)
	b.keepComments(lines)
	return b
}

// keepComments adds those that YAML gives to no item.
func (b *block) keepComments(lines []string) {
	kept := strings.Join(rawOf(b.rows), "\n")
	for _, line := range lines {
		if _, comment := cutComment(" " + line); !strings.Contains(kept, strings.TrimRight(comment, `"',] `)) {
			b.rows = append(b.rows, row{raw: b.indent + comment})
		}
	}
}

func (f *file) newBlock(mapping *yaml.Node, name string) block {
	b, indent := block{end: len(f.Lines), isText: f.isJujus()}, ""
	switch {
	case mapping != nil && len(mapping.Content) > 0:
		last := mapping.Content[len(mapping.Content)-2]
		b.end, indent = f.endOf(last), strings.Repeat(" ", last.Column-1)
	case f.isJujus():
		b.end, indent = mapping.Line, indentStep
	case f.Lines[b.end-1] == "":
		b.end--
	}
	b.first, b.indent = b.end, indent+indentStep
	b.layOut(indent+quoted(name), &yaml.Node{}, &yaml.Node{})
	return b
}

// readList takes a YAML list whose items have a line each.
func (b *block) readList(lines []string, list *yaml.Node) bool {
	if list.Kind != yaml.SequenceNode || list.Style&yaml.FlowStyle != 0 {
		return false
	}
	rows := make([]row, len(lines))
	for i, line := range lines {
		rows[i].raw = line
	}
	taken := make([]bool, len(lines))
	for _, item := range list.Content {
		at := item.Line - 1 - b.first
		if at < 1 || at >= len(lines) || !strings.HasPrefix(strings.TrimSpace(lines[at]), "-") {
			return false
		}
		if rows[at].comment, taken[at] = item.LineComment, true; !isEmpty(item) {
			entries, quotedComment := cutComment(item.Value)
			rows[at].entries, rows[at].comment = entries, cmp.Or(item.LineComment, quotedComment)
		}
	}
	for i, line := range lines[1:] {
		if !taken[i+1] && !isBlank(line) {
			return false
		}
	}
	b.rows, b.indent = rows, indentOf(lines[list.Content[0].Line-1-b.first])
	return true
}

// readText takes a block of text that starts with |.
func (b *block) readText(lines []string, text *yaml.Node) bool {
	if text.Style&yaml.LiteralStyle == 0 || text.Line != b.first+1 || len(lines) == 1 {
		return false
	}
	b.rows, b.isText = []row{{raw: lines[0]}}, true
	for _, line := range lines[1:] {
		r := row{raw: line}
		if !isBlank(line) {
			r.entries, r.comment = cutComment(line)
		}
		b.rows = append(b.rows, r)
	}
	b.indent = indentOf(lines[1+slices.IndexFunc(lines[1:], func(line string) bool { return strings.TrimSpace(line) != "" })])
	return true
}

func cutComment(line string) (entries, comment string) {
	entries, comment, found := strings.Cut(line, " #")
	if found {
		comment = "#" + comment
	}
	return strings.TrimSpace(entries), comment
}

// layOut writes a value anew, with the comments that it had.
func (b *block) layOut(head string, key, value *yaml.Node) {
	if head += ":"; b.isText {
		head += " |"
	}
	items, comment := value.Content, strings.TrimSpace(key.LineComment+" "+value.LineComment)
	if value.Kind == yaml.ScalarNode && !isEmpty(value) {
		items, comment = []*yaml.Node{{Value: value.Value, LineComment: comment}}, ""
	}
	b.rows = []row{{raw: withComment(head, comment)}}
	for _, item := range items {
		for line := range strings.Lines(item.HeadComment + "\n" + withComment(strings.TrimSpace(item.Value), item.LineComment) + "\n" + item.FootComment) {
			if line = strings.TrimSpace(line); !isBlank(line) {
				b.rows = append(b.rows, b.row(cutComment(line)))
			} else if line != "" {
				b.rows = append(b.rows, row{raw: b.indent + line})
			}
		}
	}
}
