package plan

import (
	"lxd-hostnet/src/rules"
	"lxd-hostnet/src/state"
)

// outcome is what a counted rule did with a connection.
type outcome string

const (
	accepted outcome = "accepted"
	refused  outcome = "refused"
)

func labelText(o outcome, t state.Translation) string { return string(o) + ":" + t.Listen.String() }

func label(o outcome, t state.Translation) string {
	return `-m comment --comment "` + labelText(o, t) + `"`
}

// Counters counts connections to each forward. Each counted rule sees only a connection's first packet.
type Counters map[string]uint64

// ReadCounters collects the counters of our rules.
func ReadCounters(dump rules.Dump) Counters {
	counters := Counters{}
	for id := range dump {
		for _, chain := range dump.Owned(id, rules.Host).Chains {
			for _, rule := range chain {
				if rule.Packets == 0 {
					continue
				}
				if text, ok := rule.Option("--comment"); ok {
					counters[text] += rule.Packets
				}
			}
		}
	}
	return counters
}

// Of returns how many connections a forward has let in, and how many it has turned away.
func (c Counters) Of(forward Forward) (in, away uint64) {
	for _, t := range forward.Translations {
		in, away = in+c[labelText(accepted, t)], away+c[labelText(refused, t)]
	}
	return in, away
}
