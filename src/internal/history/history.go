// Package history is the record of changes to the config. It is pure.
package history

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"lxd-hostnet/src/spec"
)

const (
	// Version is that of the stored format.
	Version = 1
	// Kept is how many changes a host keeps.
	Kept = 100
	// mostListed bounds what one difference names. The config beside it is whole.
	mostListed = 20
)

// Change is one change to the config.
type Change struct {
	Number      int          `json:"number"`
	At          time.Time    `json:"at"`
	Who         string       `json:"who"`
	Note        string       `json:"note,omitempty"`
	Differences []Difference `json:"differences"`
}

// Difference is what one option gained and lost: entries, lines, or its one value.
type Difference struct {
	Option  spec.Name `json:"option"`
	Added   []string  `json:"added,omitempty"`
	Removed []string  `json:"removed,omitempty"`
	// More counts those that are left out.
	More int `json:"more,omitempty"`
}

// Entry is a Change as it is stored, with the config that it led to.
type Entry struct {
	Version int `json:"version"`
	Change
	// Digest tells whether the config was changed since by something that keeps no history.
	Digest string          `json:"digest"`
	Config json.RawMessage `json:"config"`
}

// Digest names a config.
func Digest(config spec.Config) string {
	_, digest := encode(config)
	return digest
}

func encode(config spec.Config) (data []byte, digest string) {
	data, _ = json.Marshal(config) // plain data always encodes
	return data, fmt.Sprintf("%.16x", sha256.Sum256(data))
}

// NewEntry completes a Change. Its number is the store's to give.
func NewEntry(change Change, before, after spec.Config) Entry {
	entry := Entry{Version: Version, Change: change}
	entry.Differences = differences(before, after)
	entry.Config, entry.Digest = encode(after)
	return entry
}

// Result is the config that the change led to.
func (e Entry) Result() (config spec.Config, err error) {
	err = json.Unmarshal(e.Config, &config)
	return config, err
}

func differences(before, after spec.Config) []Difference {
	found := []Difference{}
	add := func(option spec.Name, was, is []string) {
		if d := (Difference{Option: option, Added: without(is, was), Removed: without(was, is)}); len(d.Added)+len(d.Removed) > 0 {
			found = append(found, d.shortened())
		}
	}
	was, is := before.Spec.Values(), after.Spec.Values()
	for _, option := range spec.Options {
		if name := option.Name; was[name] != is[name] {
			add(name, parts(before.Spec, name, was[name]), parts(after.Spec, name, is[name]))
		}
	}
	add("override", before.Overrides(), after.Overrides())
	return found
}

// parts splits an option's normal spelling into what can come and go by itself.
func parts(options spec.Spec, name spec.Name, value string) (found []string) {
	switch {
	case value == "":
		return nil
	case name == spec.FirewallAllowlist || name == spec.ControllerAllowlist:
		return strings.Split(value, ",")
	case name == spec.Expose:
		return strings.Split(value, "; ")
	case name != spec.SourceGroups:
		return []string{value}
	}
	for _, group := range options.Groups {
		for entry := range strings.SplitSeq(group.Members.String(), ",") {
			found = append(found, entry+" in @"+group.Name)
		}
	}
	return found
}

func without(some, others []string) []string {
	known := make(map[string]bool, len(others))
	for _, other := range others {
		known[other] = true
	}
	return slices.DeleteFunc(slices.Clone(some), func(part string) bool { return known[part] })
}

func (d Difference) shortened() Difference {
	const longest = 300
	shorten := func(all []string) (shown []string) {
		for _, part := range all[:min(len(all), mostListed)] {
			if len(part) > longest {
				part = strings.ToValidUTF8(part[:longest], "") + "…"
			}
			shown = append(shown, part)
		}
		d.More += len(all) - len(shown)
		return shown
	}
	added, removed := shorten(d.Added), shorten(d.Removed)
	return Difference{d.Option, added, removed, d.More}
}

// Rows spells it, a line for each part.
func (d Difference) Rows() (rows []string) {
	for _, part := range d.Removed {
		rows = append(rows, fmt.Sprintf("- %s: %s", d.Option, part))
	}
	for _, part := range d.Added {
		rows = append(rows, fmt.Sprintf("+ %s: %s", d.Option, part))
	}
	if d.More > 0 {
		rows = append(rows, fmt.Sprintf("  %s: and %d more", d.Option, d.More))
	}
	return rows
}

// Author says who made it and, if they gave one, why.
func (c Change) Author() string {
	if c.Note == "" {
		return spec.Printable(c.Who)
	}
	return spec.Printable(fmt.Sprintf("%s (%s)", c.Who, c.Note))
}

// String is the change in one line, for the system's journal.
func (c Change) String() string {
	var rows []string
	for _, d := range c.Differences {
		rows = append(rows, d.Rows()...)
	}
	name := "change"
	if c.Number > 0 {
		name = fmt.Sprint("change ", c.Number)
	}
	return fmt.Sprintf("%s by %s: %s", name, c.Author(), strings.Join(rows, "; "))
}
