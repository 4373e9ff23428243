package plan

import (
	"fmt"
	"strings"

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
	case SetHairpin, SetInstanceKey, Unpin, RouteMacvlan, FixMTU, NoteMember, SetAlias, RestoreFile, RestoreUnits, ReviveBridge, EndProxyProcess:
		return true
	}
	return Deferred(step)
}

// Matters reports whether the host is short of its config until a step has run.
func Matters(step Step) bool {
	switch step.(type) {
	case RestoreFile, RestoreUnits, ReviveBridge, EndProxyProcess:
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
