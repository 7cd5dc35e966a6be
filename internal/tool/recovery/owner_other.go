//go:build !unix

package recovery

import "github.com/kauri/kauri/internal/store/manifest"

// checkOwner has nothing to refuse: a new file inherits its directory's access list.
func checkOwner(manifest.Dir) error { return nil }
