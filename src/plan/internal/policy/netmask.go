package policy

import (
	"slices"

	"lxd-hostnet/src/plan/internal/draft"
	"lxd-hostnet/src/spec"
)

// CheckNetmasks refuses one in new sources. One that was committed keeps its meaning.
func (p *Policy) CheckNetmasks(d *draft.Draft) {
	for _, mistake := range p.request.Config.Netmasks() {
		issue := *draft.IssueOf(draft.NetmaskAsSource, mistake)
		if slices.ContainsFunc(p.request.Committed.Netmasks(), func(old *spec.Error) bool { return old.Option == mistake.Option && old.Entry == mistake.Entry }) {
			d.Warn(issue)
		} else {
			d.Block(issue)
		}
	}
}
