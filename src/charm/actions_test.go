package charm

import (
	"maps"
	"os"
	"reflect"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gopkg.in/yaml.v3"
)

func TestActionsFileDeclaresExactlyTheActionsAndTheirParameters(t *testing.T) {
	data, err := os.ReadFile("../../actions.yaml")
	require.NoError(t, err)
	var declared map[string]struct {
		Description string
		Params      map[string]struct{ Type string }
		Additional  *bool `yaml:"additionalProperties"`
	}
	require.NoError(t, yaml.Unmarshal(data, &declared))
	assert.ElementsMatch(t, slices.Collect(maps.Keys(actions)), slices.Collect(maps.Keys(declared)))

	types := map[reflect.Kind]string{reflect.String: "string", reflect.Bool: "boolean", reflect.Int: "integer", reflect.Slice: "array"}
	read, offered := map[string]string{}, map[string]string{}
	for _, field := range reflect.VisibleFields(reflect.TypeFor[params]()) {
		read[field.Tag.Get("json")] = types[field.Type.Kind()]
	}
	for name, action := range declared {
		assert.NotEmpty(t, action.Description, name)
		assert.Equal(t, new(false), action.Additional, "%s must refuse the parameters of other actions", name)
		for key, param := range action.Params {
			assert.Equal(t, read[key], param.Type, "%s %s", name, key)
			offered[key] = param.Type
		}
	}
	assert.Equal(t, read, offered)
}
