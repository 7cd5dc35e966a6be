package zerocopy_test

import (
	"log"
	"os"

	"github.com/kauri/kauri/vfs"
	"github.com/kauri/kauri/zerocopy"
)

func Example() {
	file, err := vfs.NewMemory().Create("segment")
	if err != nil {
		log.Fatal(err)
	}
	if _, err := file.WriteAt([]byte("first second third"), 0); err != nil {
		log.Fatal(err)
	}

	r := zerocopy.NewRange(file, 6, 6, nil)
	if _, err := r.WriteTo(os.Stdout); err != nil { // or a *net.TCPConn
		log.Fatal(err)
	}
	if err := r.Close(); err != nil {
		log.Fatal(err)
	}
	// Output: second
}
