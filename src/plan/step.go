package plan

import (
	"fmt"

	"lxd-hostnet/src/rules"
	"lxd-hostnet/src/spec"
)

// Step is one change to the host. It says what is to be, not how to get
// there, so running it twice, or undoing it when it never ran, is harmless.
type Step interface {
	fmt.Stringer
	Risk() Risk
}

// Risk is the worst that a step can do.
type Risk string

// The risks, least first.
const (
	Harmless    Risk = "none"
	EditsLXD    Risk = "edits an LXD object"
	Connections Risk = "may cut connections to instances"
)

// Optional reports whether a step concerns one instance, which may stop or
// vanish at any moment. Its failure undoes nothing, and the daemon tries again.
func Optional(step Step) bool {
	switch step.(type) {
	case SetHairpin, SetInstanceKey:
		return true
	}
	return false
}

// InLXD reports whether a step changes LXD's database, which outlives a reboot.
func InLXD(step Step) bool { return step.Risk() == EditsLXD }

// LoadSet makes an ipset hold exactly these members.
type LoadSet struct {
	Set rules.Set `json:"set"`
}

func (s LoadSet) String() string {
	return fmt.Sprintf("load the set %s (%s)", s.Set.Name, Count(len(s.Set.Members), "network"))
}

// Risk implements Step.
func (LoadSet) Risk() Risk { return Harmless }

// DestroySet removes an ipset.
type DestroySet struct {
	Name string `json:"name"`
}

func (s DestroySet) String() string { return "remove the set " + s.Name }

// Risk implements Step.
func (DestroySet) Risk() Risk { return Harmless }

// LoadTable makes our part of a table exactly this.
type LoadTable struct {
	Table *rules.Table `json:"table"`
}

func (s LoadTable) String() string {
	purpose := "filter"
	if s.Table.ID.Name == rules.NAT {
		purpose = "forwards"
	}
	if s.Table.Empty() {
		return fmt.Sprintf("remove the %s %s", s.Table.ID.Family, purpose)
	}
	return fmt.Sprintf("load the %s %s (%s in the %s table)", s.Table.ID.Family, purpose, Count(s.Table.Len(), "rule"), s.Table.ID.Name)
}

// Risk implements Step.
func (LoadTable) Risk() Risk { return Connections }

// DropTable deletes a table that we caused to exist, unless anyone uses it.
type DropTable struct {
	ID rules.TableID `json:"id"`
}

func (s DropTable) String() string { return fmt.Sprintf("remove the empty %s table", s.ID) }

// Risk implements Step.
func (DropTable) Risk() Risk { return Harmless }

// SetHairpin lets a bridge port get its own frames back, or stops it.
type SetHairpin struct {
	Port string `json:"port"`
	On   bool   `json:"on"`
}

func (s SetHairpin) String() string {
	if s.On {
		return "turn on hairpin mode on " + s.Port + ", so that its instance reaches its own forwards"
	}
	return "turn off hairpin mode on " + s.Port
}

// Risk implements Step.
func (SetHairpin) Risk() Risk { return Harmless }

// SetInstanceKey sets one config key of an instance. An empty value removes it.
type SetInstanceKey struct {
	Instance spec.Ref `json:"instance"`
	Key      string   `json:"key"`
	Value    string   `json:"value"`
}

func (s SetInstanceKey) String() string {
	if s.Value == "" {
		return fmt.Sprintf("remove %s from the instance %s", s.Key, s.Instance)
	}
	return fmt.Sprintf("set %s on the instance %s", s.Key, s.Instance)
}

// Risk implements Step.
func (SetInstanceKey) Risk() Risk { return EditsLXD }

// Count spells a number of things.
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
