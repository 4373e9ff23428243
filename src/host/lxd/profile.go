package lxd

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"path"
	"slices"
	"strings"
	"time"

	client "github.com/canonical/lxd/client"
	"github.com/canonical/lxd/shared"
	"github.com/canonical/lxd/shared/api"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/spec"
)

// What we change in LXD is noted on the object itself, in the same write, so no crash can part the two.
const (
	switchKey  = "user.hostnet.nic"     // on a profile
	pinsKey    = "user.hostnet.pins"    // on an instance
	addressKey = "user.hostnet.address" // on an instance
	networkKey = "user.hostnet.network" // on a network
	memberKey  = "user.hostnet.member"  // on a cluster member
	// editingKey, on a cluster's profile, holds the time at which a member began to pin its instances.
	editingKey  = "user.hostnet.editing"
	noteVersion = 1
)

type note[T any] struct {
	Version int `json:"version"`
	Value   T   `json:"value"`
}

// readNote gives the zero value for a note that is missing, damaged or newer: the object is then not ours.
func readNote[T any](config map[string]string, key string) (value T) {
	var n note[T]
	if json.Unmarshal([]byte(config[key]), &n) != nil || n.Version != noteVersion {
		return value
	}
	return n.Value
}

func writeNote[T any](config map[string]string, key string, value T, keep bool) {
	data, _ := json.Marshal(note[T]{noteVersion, value}) // plain data always encodes
	if config[key] = string(data); !keep {
		delete(config, key)
	}
}

func nicsOf(devices map[string]map[string]string) map[string]facts.Device {
	nics := map[string]facts.Device{}
	for name, device := range devices {
		if device["type"] == "nic" || device["type"] == "none" {
			nics[name] = device
		}
	}
	return nics
}

// profiles returns the profiles of every project, and the projects that have their own.
func profiles(server client.InstanceServer) (all []facts.Profile, owners []string, err error) {
	projects, err := server.GetProjects()
	if err != nil {
		return nil, nil, fmt.Errorf("list projects: %w", err)
	}
	for _, project := range projects {
		if project.Name != spec.DefaultProject && !shared.IsTrue(project.Config["features.profiles"]) {
			continue
		}
		listed, err := server.UseProject(project.Name).GetProfiles()
		if err != nil && !isGone(err) {
			return nil, nil, fmt.Errorf("list the profiles of %s: %w", project.Name, err)
		}
		owners = append(owners, project.Name)
		for _, profile := range listed {
			all = append(all, facts.Profile{
				Ref: spec.Ref{Project: project.Name, Name: profile.Name}, NICs: nicsOf(profile.Devices), Bare: len(profile.Devices) == 0,
				Switch: readNote[*facts.ProfileSwitch](profile.Config, switchKey),
			})
		}
	}
	slices.SortFunc(all, func(a, b facts.Profile) int { return a.Ref.Compare(b.Ref) })
	return all, owners, nil
}

func profileRefs(instance api.Instance, owners []string) []spec.Ref {
	project := refOf(instance).Project
	if !slices.Contains(owners, project) {
		project = spec.DefaultProject
	}
	var refs []spec.Ref
	for _, name := range instance.Profiles {
		refs = append(refs, spec.Ref{Project: project, Name: name})
	}
	return refs
}

// EditProfile sets one device of a profile. LXD replugs every instance whose NIC changes,
// so each is first given the NIC that it has as its own, which LXD sees as no change.
func (dial Dialer) EditProfile(ctx context.Context, ref spec.Ref, device string, nic facts.Device, switched *facts.ProfileSwitch) error {
	pinned := map[spec.Ref]bool{}
	for {
		var unpinned []spec.Ref
		var old facts.Device
		err := dial.talk(ctx, func(ctx context.Context, server client.InstanceServer) error {
			server = server.UseProject(ref.Project)
			return retryStale(func() error {
				profile, etag, err := server.GetProfile(ref.Name)
				if err != nil {
					return err
				}
				// Looking again just before the write catches an instance created while the others were pinned.
				if old = profile.Devices[device]; !old.Equal(nic) {
					unpinned = slices.DeleteFunc(instancesIn(profile.UsedBy), func(instance spec.Ref) bool { return pinned[instance] })
				}
				if len(unpinned) > 0 && server.IsClustered() && !isBeingEdited(profile) {
					profile.Config[editingKey] = time.Now().UTC().Format(time.RFC3339)
					return waited(ctx)(server.UpdateProfile(ref.Name, profile.Writable(), etag))
				} else if len(unpinned) > 0 {
					return nil
				}
				delete(profile.Config, editingKey)
				setDevice(profile.Devices, device, nic)
				writeNote(profile.Config, switchKey, switched, switched != nil)
				return waited(ctx)(server.UpdateProfile(ref.Name, profile.Writable(), etag))
			})
		})
		if isGone(err) || err == nil && len(unpinned) == 0 {
			return nil
		} else if err != nil {
			return fmt.Errorf("edit the profile %s: %w", ref, err)
		}
		for _, instance := range unpinned {
			if err := dial.pin(ctx, instance, device, old); err != nil {
				return err
			}
			pinned[instance] = true
		}
	}
}

// isBeingEdited stops believing a mark that a crash may have left.
func isBeingEdited(profile *api.Profile) bool {
	since, err := time.Parse(time.RFC3339, profile.Config[editingKey])
	return err == nil && time.Since(since) < 10*time.Minute
}

func setDevice(devices map[string]map[string]string, name string, device facts.Device) {
	if devices[name] = maps.Clone(device); device == nil {
		delete(devices, name)
	}
}

func instancesIn(usedBy []string) []spec.Ref {
	var refs []spec.Ref
	for _, entry := range usedBy {
		if parsed, err := url.Parse(entry); err == nil && strings.HasSuffix(path.Dir(parsed.Path), "/instances") {
			refs = append(refs, spec.Ref{Project: cmp.Or(parsed.Query().Get("project"), spec.DefaultProject), Name: path.Base(parsed.Path)})
		}
	}
	return refs
}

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
