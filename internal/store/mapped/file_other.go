//go:build !linux

package mapped

import "os"

func mapFile(*os.File, int64) []byte        { return nil }
func unmap([]byte)                          {}
func inPageCache([]byte, int64, int64) bool { return false }
