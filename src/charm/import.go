package charm

import (
	"context"
	"errors"
)

func (c *charm) importSetup(context.Context, params) (results, error) {
	return nil, errors.ErrUnsupported
}
