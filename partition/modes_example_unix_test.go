//go:build unix

package partition_test

import (
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/kauri/kauri/partition"
)

// Only the program's own account can read this log.
func ExampleOptions_fileMode() {
	parent, err := os.MkdirTemp("", "secrets")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(parent)
	dir := filepath.Join(parent, "secrets-0")

	secrets, err := partition.Open(dir, partition.Options{FileMode: 0o600})
	if err != nil {
		log.Fatal(err)
	}
	defer secrets.Close()

	for _, path := range []string{dir, filepath.Join(dir, "00000000000000000000.log")} {
		info, err := os.Stat(path)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(info.Mode().Perm())
	}
	// Output:
	// -rwx------
	// -rw-------
}
