package engine

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/plan"
)

func TestRepairGoesOnOnlyWithStepsThatKeepClientsOut(t *testing.T) {
	for step, goesOn := range map[plan.Step]bool{
		plan.SetSwitch{Switch: facts.FilterTagged, On: true}: true,
		plan.SetSwitch{Switch: facts.FilterTagged}:           false,
		plan.SetSwitch{Switch: facts.ForwardIPv4, On: true}:  false,
		plan.GuardTags{On: true}:                             true,
		plan.GuardTags{}:                                     false,
	} {
		assert.Equal(t, goesOn, repairer{}.goesOn(plan.LoadSet{}, step), step)
		assert.False(t, repairer{}.goesOn(plan.DeleteProxyRules{}, step), step)
	}
	assert.False(t, repairer{}.goesOn(plan.LoadSet{}, plan.DeleteProxyRules{}))
}
