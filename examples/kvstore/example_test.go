package kvstore_test

import (
	"fmt"
	"os"

	"github.com/kauri/kauri/examples/kvstore"
)

func Example() {
	dir, err := os.MkdirTemp("", "kvstore-")
	check(err)
	defer os.RemoveAll(dir)

	store, err := kvstore.Open(dir)
	check(err)
	check(store.Put("tree", "kauri"))
	check(store.Put("bird", "moa"))
	check(store.Checkpoint())
	check(store.Put("bird", "kiwi"))
	check(store.Close())

	store, err = kvstore.Open(dir)
	check(err)
	defer store.Close()
	fmt.Println(store.Get("tree")) // from the checkpoint
	fmt.Println(store.Get("bird")) // from the log
	// Output:
	// kauri true
	// kiwi true
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
