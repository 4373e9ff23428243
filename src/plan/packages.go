package plan

import (
	"slices"

	"lxd-hostnet/src/internal/apt"
)

// needs notes the package that could end a problem.
func (p *planner) needs(wanted apt.Package) {
	if !slices.Contains(p.Packages, wanted) {
		p.Packages = append(p.Packages, wanted)
	}
}
