package plan

import (
	"fmt"
	"strings"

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
	// Uplink steps run only under the guard.
	Uplink Risk = "changes the host's uplink"
)

// Optional reports whether a step concerns one instance, which may stop or vanish
// at any moment, or puts back what was lost. Its failure undoes nothing, and the daemon tries again.
func Optional(step Step) bool {
	switch step.(type) {
	case SetHairpin, SetInstanceKey, Unpin, RouteMacvlan, FixMTU, NoteMember, SetAlias, RestoreFile, RestoreUnits, ReviveBridge:
		return true
	}
	return Deferred(step)
}

// Matters reports whether the host is short of its config until a step has run.
func Matters(step Step) bool {
	switch step.(type) {
	case RestoreFile, RestoreUnits, ReviveBridge:
		return true
	}
	return !Optional(step) || Deferred(step)
}

// Deferred reports whether a step waits for the commit. No instance may be created on a network that can
// still be rolled back, and no proxy device may listen behind a filter that can.
func Deferred(step Step) bool {
	switch step := step.(type) {
	case EditProfile:
		return step.Switch != nil
	case NoteMember:
		return step.Note.Attachment != ""
	case SetProxies:
		return true
	}
	return false
}

// OnDisk reports whether a step is about the files that the next boot's network is built from.
func OnDisk(step Step) bool {
	switch step := step.(type) {
	case WriteFile:
		return !strings.HasPrefix(step.Path, "/run/")
	case Generate:
		return true
	}
	return false
}

// Lasting reports whether what a step undoes outlives a reboot.
func Lasting(step Step) bool {
	remove, is := step.(DeleteBridge)
	return OnDisk(step) || InLXD(step) || is && remove.Kind == spec.OVS
}

// InLXD reports whether a step changes LXD's database.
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
	purpose := map[rules.TableName]string{rules.Mangle: "filter", rules.NAT: "forwards", rules.Filter: "accepts"}[s.Table.ID.Name]
	if s.Table.ID.Backend != "" {
		purpose += " in " + s.Table.ID.Command()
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
