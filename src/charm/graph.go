package charm

import (
	"context"
	"errors"
)

func (c *charm) graph(context.Context, params) (results, error) { return nil, errors.ErrUnsupported }
