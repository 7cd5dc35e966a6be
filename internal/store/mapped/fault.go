// Package mapped reads files through memory mappings, without their two dangers.
//
// A bad sector or a file that was cut short raises a signal where read(2) would return
// an error. [Guard] turns that signal into an error.
//
// A goroutine that touches a page which is not in the page cache waits for the disk
// without giving up its processor, and the garbage collector then waits for it. So a
// [File] offers its mapping only while it finds the pages cached.
package mapped

import (
	"errors"
	"runtime/debug"
)

// ErrFault reports mapped bytes that could not be read.
var ErrFault = errors.New("a mapped file has a bad sector or was cut short")

// Guard runs read, which may touch mapped bytes. If that faults, it returns [ErrFault].
func Guard(read func()) (err error) {
	defer func(before bool) {
		debug.SetPanicOnFault(before)
		switch cause := recover().(type) {
		case nil:
		case interface{ Addr() uintptr }:
			err = ErrFault
		default:
			panic(cause)
		}
	}(debug.SetPanicOnFault(true))
	read()
	return nil
}
