package charm

import (
	"context"
	"errors"
)

func (c *charm) doctor(context.Context, params) (results, error) { return nil, errors.ErrUnsupported }
