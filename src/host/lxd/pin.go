package lxd

import (
	"context"
	"maps"

	client "github.com/canonical/lxd/client"
	"github.com/canonical/lxd/shared/api"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/spec"
)

// pin gives an instance the device that it inherits as its own, unless a later profile than the one with old decides it.
func (dial Dialer) pin(ctx context.Context, ref spec.Ref, device string, old facts.Device) error {
	return dial.editInstance(ctx, ref, func(instance *api.Instance) bool {
		inherited := facts.Device(instance.ExpandedDevices[device])
		if _, own := instance.Devices[device]; own || old != nil && !old.Equal(inherited) {
			return false
		}
		pinInherited(instance, device)
		return true
	})
}

func pinInherited(instance *api.Instance, device string) {
	pins := map[string]facts.Device{}
	maps.Copy(pins, readNote[map[string]facts.Device](instance.Config, pinsKey))
	if pins[device] = instance.ExpandedDevices[device]; pins[device] == nil {
		pins[device] = facts.NoDevice
	}
	setDevice(instance.Devices, device, pins[device])
	writeNote(instance.Config, pinsKey, pins, true)
}

// Unpin takes back a pin. A device that someone has edited since is theirs, and stays.
// Unless it may replug, it keeps a pin that is needed, or is about to be: another member may be editing a profile.
func (dial Dialer) Unpin(ctx context.Context, ref spec.Ref, device string, replug bool) error {
	return dial.editInstance(ctx, ref, func(instance *api.Instance) bool {
		pins := readNote[map[string]facts.Device](instance.Config, pinsKey)
		pin, pinned := pins[device]
		if readNote[facts.AddressPin](instance.Config, addressKey).Device == device {
			if !replug {
				return false
			}
			// Its address belongs to the old network, and so do the devices that lead there.
			setAddressPin(instance, facts.AddressPin{})
			maps.DeleteFunc(instance.Devices, isOwnProxy)
		}
		if pinned && maps.Equal(pin, instance.Devices[device]) {
			if !replug && !dial.inherits(ctx, instance, device, pin) {
				return false
			}
			delete(instance.Devices, device)
		}
		delete(pins, device)
		writeNote(instance.Config, pinsKey, pins, len(pins) > 0)
		return pinned
	})
}

// inherits reports whether an instance's profiles give it this NIC, and none of them is being edited.
func (dial Dialer) inherits(ctx context.Context, instance *api.Instance, device string, nic facts.Device) bool {
	var inherited facts.Device
	editing := false
	err := dial.talk(ctx, func(_ context.Context, server client.InstanceServer) error {
		for _, name := range instance.Profiles {
			profile, _, err := server.UseProject(instance.Project).GetProfile(name)
			if err != nil {
				return err
			}
			if config, has := profile.Devices[device]; has {
				inherited = config
			}
			editing = editing || isBeingEdited(profile)
		}
		return nil
	})
	return err == nil && !editing && nic.Equal(inherited)
}

const staticKey = "ipv4.address"

func holdsPin(devices map[string]map[string]string, pin facts.AddressPin) bool {
	return pin.Device != "" && devices[pin.Device][staticKey] == pin.Address.String()
}

// setAddressPin changes a key that LXD updates on a live NIC. An inherited NIC is pinned first, so that no profile changes.
func setAddressPin(instance *api.Instance, pin facts.AddressPin) (changed bool) {
	old := readNote[facts.AddressPin](instance.Config, addressKey)
	if old == pin && (pin.Device == "" || holdsPin(instance.Devices, pin)) {
		return false
	}
	if holdsPin(instance.Devices, old) {
		delete(instance.Devices[old.Device], staticKey)
	}
	if pin.Device != "" && instance.ExpandedDevices[pin.Device] != nil {
		if instance.Devices[pin.Device] == nil {
			pinInherited(instance, pin.Device)
		}
		instance.Devices[pin.Device][staticKey] = pin.Address.String()
	}
	writeNote(instance.Config, addressKey, pin, pin.Device != "")
	return true
}

// ReplugUnpinned takes our devices and our pinned address from an instance that runs.
// LXD refuses to update a live NIC whose old address lies outside its network, but does replace one.
func (dial Dialer) ReplugUnpinned(ctx context.Context, ref spec.Ref) error {
	if waited, err := dial.awaitRest(ctx, ref, false); waited || err != nil {
		return err
	}
	// A leading zero changes nothing of this key's meaning, and any change to it replaces the NIC.
	const key = "boot.priority"
	var device, priority string
	err := dial.editInstance(ctx, ref, func(instance *api.Instance) bool {
		pin := readNote[facts.AddressPin](instance.Config, addressKey)
		if !holdsPin(instance.Devices, pin) {
			return false
		}
		device, priority = pin.Device, instance.Devices[pin.Device][key]
		instance.Devices[device][key] = "0" + priority
		maps.DeleteFunc(instance.Devices, isOwnProxy)
		return setAddressPin(instance, facts.AddressPin{})
	})
	if err != nil || device == "" {
		return err
	}
	return dial.editInstance(ctx, ref, func(instance *api.Instance) bool {
		nic := instance.Devices[device]
		if nic[key] != "0"+priority {
			return false
		}
		if nic[key] = priority; priority == "" {
			delete(nic, key)
		}
		return true
	})
}
