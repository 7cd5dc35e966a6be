package vfs_test

import (
	"errors"
	"fmt"
	"log"

	"github.com/kauri/kauri/vfs"
)

// Syncing a new file does not save its name.
func ExampleMemory_Crash() {
	disk := vfs.NewMemory()
	f, err := disk.Create("/greeting")
	if err != nil {
		log.Fatal(err)
	}
	_, err = f.WriteAt([]byte("hello"), 0)
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		log.Fatal(err)
	}
	fmt.Println(disk.Crash(0).List("/"))

	if err := disk.SyncDir("/"); err != nil {
		log.Fatal(err)
	}
	fmt.Println(disk.Crash(0).List("/"))
	// Output:
	// [] <nil>
	// [greeting] <nil>
}

func ExampleMemory_Intercept() {
	disk := vfs.NewMemory()
	disk.Intercept(func(op vfs.Op) error {
		if op.Kind == vfs.OpSyncDir {
			return errors.New("cable pulled")
		}
		return nil
	})
	fmt.Println(disk.Mkdir("/orders-0"))
	fmt.Println(disk.SyncDir("/"))
	// Output:
	// <nil>
	// syncdir /: cable pulled
}
