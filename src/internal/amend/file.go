package amend

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"gopkg.in/yaml.v3"

	"lxd-hostnet/src/spec"
)

// Edited is a config file after a Change.
type Edited struct {
	Text          []byte
	Before, After spec.Values
}

// ApplyToFile rewrites only the lines that change, so comments and order stay. The file need not have what the config in force has.
func (c Change) ApplyToFile(text []byte) (Edited, error) {
	document, err := readInBlocks(text)
	if err != nil {
		return Edited{}, err
	}
	before, err := document.Values()
	if err != nil {
		return Edited{}, err
	}
	f := &file{Document: document, editor: c.editor()}
	if err := f.edit(); err != nil || len(f.splices) == 0 {
		return Edited{text, before, before}, err
	}
	edited := Edited{Text: f.text(), Before: before}
	if edited.After, err = spec.ReadFile(bytes.NewReader(edited.Text)); err == nil {
		_, err = spec.Parse(edited.After)
	}
	return edited, err
}

// readInBlocks lays a file out anew if it has its options or groups between braces, as JSON does.
func readInBlocks(text []byte) (spec.Document, error) {
	document, err := spec.ReadDocument(bytes.NewReader(text))
	if err != nil || document.Root == nil || !unfoldMappings(document.Root) {
		return document, err
	}
	var unfolded bytes.Buffer
	encoder := yaml.NewEncoder(&unfolded)
	encoder.SetIndent(len(indentStep))
	if err := encoder.Encode(document.Root); err != nil {
		return document, err
	}
	return spec.ReadDocument(&unfolded)
}

func unfoldMappings(node *yaml.Node) (found bool) {
	if node.Kind != yaml.MappingNode {
		return false
	}
	found, node.Style = node.Style&yaml.FlowStyle != 0, 0
	if len(node.Content) == 0 {
		*node = yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null", LineComment: node.LineComment}
	}
	for _, child := range node.Content {
		found = unfoldMappings(child) || found
	}
	return found
}

// file is a document, and the edits to it so far.
type file struct {
	spec.Document
	*editor
	splices []splice
}

// splice replaces the lines from first up to end.
type splice struct {
	first, end int
	lines      []string
}

func (f *file) text() []byte {
	lines := slices.Clone(f.Lines)
	slices.SortStableFunc(f.splices, func(a, b splice) int { return a.first - b.first })
	for _, s := range slices.Backward(f.splices) {
		lines = slices.Replace(lines, s.first, s.end, s.lines...)
	}
	if lines[len(lines)-1] != "" {
		lines = append(lines, "")
	}
	return []byte(strings.Join(lines, f.LineEnd))
}

func (f *file) edit() error {
	for _, option := range []spec.Name{spec.FirewallAllowlist, spec.ControllerAllowlist, spec.SourceGroups, spec.Expose, spec.VPNClients} {
		key, value := f.Option(option)
		var err error
		if option == spec.SourceGroups && (isEmpty(value) && !f.isJujus() || value != nil && value.Kind == yaml.MappingNode) {
			err = f.editGroupMap(key, value)
		} else {
			err = f.editBlock(List{Option: option}, f.blockOf(f.Section, string(option), key, value))
		}
		if err != nil {
			return fmt.Errorf("%s: %w", option, err)
		}
	}
	return nil
}

// isJujus reports whether the options stand under an application's name. Juju takes only text for them.
func (f *file) isJujus() bool { return f.Section != f.Root }

func (f *file) editGroupMap(key, groups *yaml.Node) error {
	hasGroup := false
	for i := 0; groups != nil && i < len(groups.Content); i += 2 {
		name, err := spec.ParseGroupName(groups.Content[i].Value)
		if err == nil {
			hasGroup = hasGroup || name == f.list.Group
			err = f.editBlock(List{spec.SourceGroups, name}, f.blockOf(groups, name, groups.Content[i], groups.Content[i+1]))
		}
		if err != nil {
			return err
		}
	}
	if hasGroup || f.list.Option != spec.SourceGroups {
		return nil
	}
	if !isEmpty(groups) {
		return f.editBlock(f.list, f.blockOf(groups, f.list.Group, nil, nil))
	}
	// The first group goes under a key that is new, or has no value.
	b := f.blockOf(f.Section, string(spec.SourceGroups), key, groups)
	b.rows = append(b.rows, row{raw: b.indent + quoted(f.list.Group) + ":"})
	b.indent += indentStep
	return f.editBlock(f.list, b)
}

func (f *file) editBlock(list List, b block) error {
	changed, hasEntries := false, false
	var rows []row
	for _, r := range b.rows {
		if r.entries == "" {
			rows = append(rows, r)
			continue
		}
		edited, differs, err := f.editPiece(list, r.entries)
		switch {
		case err != nil:
			return err
		case !differs:
			rows = append(rows, r)
		case edited != "":
			rows = append(rows, b.row(edited, r.comment))
		}
		changed, hasEntries = changed || differs, hasEntries || !differs || edited != ""
	}
	added := f.newPieces(list)
	for _, entries := range added {
		rows = append(rows, b.row(entries, asComment(f.note)))
	}
	if changed && !hasEntries && len(added) == 0 && holdsSources(list) {
		rows = append(rows, b.row("none", ""))
	}
	if !changed && len(added) == 0 {
		return nil
	}
	if b.anchored {
		return &spec.Error{Cause: "its value has a YAML anchor, so an edit would change what else names it", Fix: "write the value out in each place"}
	}
	f.splices = append(f.splices, splice{b.first, b.end, rawOf(rows)})
	return nil
}

func holdsSources(list List) bool {
	return list.Option != spec.Expose && list.Option != spec.VPNClients && list != List{Option: spec.SourceGroups}
}

// editPiece edits the entries of one row. They are empty afterwards if the row is to go.
func (f *file) editPiece(list List, text string) (edited string, changed bool, _ error) {
	switch {
	case holdsSources(list):
		entries, err := spec.ParseEntries(text)
		saysNone := len(entries) == 0 && list == f.list
		kept, changed := f.keep(list, entries)
		return spec.Join(kept, ", "), changed || saysNone, err
	case list.Option == spec.Expose:
		lines, err := spec.ParseForwards(text)
		lines, changed = f.linesOf(lines)
		return spec.Join(lines, "; "), changed, err
	case list.Option == spec.VPNClients:
		clients, err := spec.ParseVPNClients(text)
		clients, changed = f.clientsOf(clients)
		return spec.Join(clients, ", "), changed, err
	}
	groups, err := spec.ParseGroups(text)
	groups, changed = f.groupsOf(groups)
	return spec.Join(groups, "; "), changed, err
}

// newPieces returns the entries of each row that a list lacks.
func (f *file) newPieces(list List) (pieces []string) {
	switch {
	case holdsSources(list):
		for _, source := range f.additions(list) {
			pieces = append(pieces, source.String())
		}
	case list.Option == spec.Expose:
		for _, line := range f.missingLines {
			pieces = append(pieces, line.String())
		}
	case list.Option == spec.VPNClients:
		for _, client := range f.missingClients {
			pieces = append(pieces, client.String())
		}
	default:
		if group, needed := f.newGroup(); needed {
			pieces = append(pieces, group.String())
		}
	}
	return pieces
}
