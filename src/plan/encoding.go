package plan

import (
	"encoding/json"
	"fmt"
	"reflect"
)

// stepKinds names each step in the journal. The names are a stored format.
var stepKinds = map[string]Step{
	"load-set":           LoadSet{},
	"destroy-set":        DestroySet{},
	"load-table":         LoadTable{},
	"drop-table":         DropTable{},
	"forget-flows":       ForgetFlows{},
	"set-hairpin":        SetHairpin{},
	"set-instance-key":   SetInstanceKey{},
	"edit-profile":       EditProfile{},
	"unpin":              Unpin{},
	"install":            Install{},
	"write-file":         WriteFile{},
	"generate":           Generate{},
	"create-bridge":      CreateBridge{},
	"set-tunnel":         SetTunnel{},
	"set-tunnel-mtu":     SetTunnelMTU{},
	"route-peers":        RoutePeers{},
	"exempt":             Exempt{},
	"edit-network":       EditNetwork{},
	"create-fan":         CreateFan{},
	"delete-fan":         DeleteFan{},
	"note-member":        NoteMember{},
	"set-alias":          SetAlias{},
	"fix-mtu":            FixMTU{},
	"delete-bridge":      DeleteBridge{},
	"pause-networkd":     PauseNetworkd{},
	"hand-over":          HandOver{},
	"move-uplink":        MoveUplink{},
	"prove":              Prove{},
	"set-macvlan":        SetMacvlan{},
	"route-macvlan":      RouteMacvlan{},
	"set-switch":         SetSwitch{},
	"load-br-netfilter":  LoadBridgeNetfilter{},
	"set-proxies":        SetProxies{},
	"end-proxy-process":  EndProxyProcess{},
	"delete-proxy-rules": DeleteProxyRules{},
	"restore-file":       RestoreFile{},
	"restore-units":      RestoreUnits{},
	"revive-bridge":      ReviveBridge{},
	"guard-named-ports":  GuardNamedPorts{},
	"guard-tags":         GuardTags{},
}

// Kind is a step's stable name.
func Kind(step Step) string {
	for kind, example := range stepKinds {
		if reflect.TypeOf(example) == reflect.TypeOf(step) {
			return kind
		}
	}
	panic(fmt.Sprintf("%T is missing from stepKinds", step))
}

// Steps is a list of steps that can be stored.
type Steps []Step

type storedStep struct {
	Kind string          `json:"kind"`
	Step json.RawMessage `json:"step"`
}

// MarshalJSON stores each step under its kind.
func (steps Steps) MarshalJSON() ([]byte, error) {
	stored := make([]storedStep, len(steps))
	for i, step := range steps {
		data, err := json.Marshal(step)
		if err != nil {
			return nil, err
		}
		stored[i] = storedStep{Kind(step), data}
	}
	return json.Marshal(stored)
}

// UnmarshalJSON reads what MarshalJSON stored.
func (steps *Steps) UnmarshalJSON(data []byte) error {
	var stored []storedStep
	if err := json.Unmarshal(data, &stored); err != nil {
		return err
	}
	*steps = nil
	for _, s := range stored {
		example, ok := stepKinds[s.Kind]
		if !ok {
			return fmt.Errorf("the step %q is from a newer hostnet", s.Kind)
		}
		step := reflect.New(reflect.TypeOf(example))
		if err := json.Unmarshal(s.Step, step.Interface()); err != nil {
			return fmt.Errorf("step %s: %w", s.Kind, err)
		}
		*steps = append(*steps, step.Elem().Interface().(Step))
	}
	return nil
}
