//go:build unix

package vfs_test

import (
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/kauri/kauri/vfs"
)

func ExampleWithMode() {
	temp, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	private, err := vfs.WithMode(vfs.OS(), 0o600)
	if err != nil {
		log.Fatal(err)
	}
	dir := filepath.Join(temp, "secrets")
	if err := private.Mkdir(dir); err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(temp)

	info, _ := os.Stat(dir)
	fmt.Println(info.Mode())
	// Output: drwx------
}

func ExampleIsOS() {
	private, _ := vfs.WithMode(vfs.OS(), 0o600)
	fmt.Println(vfs.IsOS(private), vfs.IsOS(vfs.NewMemory()))
	// Output: true false
}
