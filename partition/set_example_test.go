package partition_test

import (
	"fmt"
	"log"
	"os"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
)

func ExampleOpenSet() {
	dir, err := os.MkdirTemp("", "tenants")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)

	set, err := partition.OpenSet(dir, partition.SetOptions{})
	if err != nil {
		log.Fatal(err)
	}
	defer set.Close() // closes its logs too

	for _, tenant := range []string{"acme", "globex"} {
		events, err := set.Open(tenant, partition.Options{})
		if err != nil {
			log.Fatal(err)
		}
		offset, err := events.Append(record.Record{Value: []byte("signed up")})
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(tenant, offset)
	}
	// Output:
	// acme 0
	// globex 0
}
