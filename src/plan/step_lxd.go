package plan

import (
	"fmt"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/spec"
)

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

// EditProfile gives a profile's device this config, after pinning each instance that it would replug to the NIC that it has.
type EditProfile struct {
	Profile spec.Ref     `json:"profile"`
	Device  string       `json:"device"`
	NIC     facts.Device `json:"nic"`
	// Switch is noted on the profile. Nil gives the profile back.
	Switch *facts.ProfileSwitch `json:"switch"`
	Pins   []spec.Ref           `json:"pins,omitzero"` // those expected, for the plan to show
}

func (s EditProfile) String() string {
	text := fmt.Sprintf("give back %s of the profile %s", s.Device, s.Profile)
	if s.Switch != nil {
		text = fmt.Sprintf("put %s of the profile %s on %s", s.Device, s.Profile, s.NIC.Network())
	}
	if len(s.Pins) > 0 {
		text += ", pinning these where they are: " + Brief(s.Pins)
	}
	return text
}

// Risk implements Step.
func (EditProfile) Risk() Risk { return EditsLXD }

// Unpin lets an instance's NIC follow its profile again. A device that someone has edited since is theirs, and stays.
type Unpin struct {
	Instance spec.Ref `json:"instance"`
	Device   string   `json:"device"`
	// To is the network that this moves it to. If that is empty, the step never replugs.
	To string `json:"to,omitempty"`
}

func (s Unpin) String() string {
	if s.To != "" {
		return fmt.Sprintf("move the instance %s to %s, and restart it if it leaves its new %s down", s.Instance, s.To, s.Device)
	}
	return fmt.Sprintf("unpin %s of the instance %s", s.Device, s.Instance)
}

// Risk implements Step.
func (Unpin) Risk() Risk { return EditsLXD }
