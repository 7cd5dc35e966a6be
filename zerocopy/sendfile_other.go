//go:build !linux

package zerocopy

import "io"

// sendfile leaves everything to be copied.
func (*Range) sendfile(io.Writer) error { return nil }
