//go:build !linux

package repair

import "os"

// takeACL does nothing: only Linux's access control lists are copied.
func takeACL(*os.File, string) error { return nil }
