package eventstore_test

import (
	"context"
	"fmt"
	"os"
	"strconv"

	"github.com/kauri/kauri/examples/eventstore"
)

// Each stream is an account, and each event a change to its balance.
func Example() {
	dir, err := os.MkdirTemp("", "eventstore-")
	check(err)
	defer os.RemoveAll(dir)
	store, err := eventstore.Open(dir)
	check(err)
	defer store.Close()

	// The projection runs beside the writers. This one stops at the third event.
	projected := make(chan map[string]int)
	go func() {
		balances := map[string]int{}
		for event, err := range store.Follow(context.Background(), 0) {
			check(err)
			amount, err := strconv.Atoi(string(event.Data))
			check(err)
			balances[event.Stream] += amount
			if event.Offset == 2 {
				break
			}
		}
		projected <- balances
	}()

	check(store.Append("ana", 0, []byte("+100")))
	check(store.Append("ben", 0, []byte("+20")))

	// Two withdrawals are decided on the same history. Only one is stored.
	history, err := store.Load("ana")
	check(err)
	fmt.Println(store.Append("ana", len(history), []byte("-70")))
	fmt.Println(store.Append("ana", len(history), []byte("-80")))

	fmt.Println(<-projected)

	// A backup is taken beside the writers, and opens as a store.
	backup := dir + ".backup"
	defer os.RemoveAll(backup)
	check(store.Backup(context.Background(), backup))

	for event, err := range store.Latest() {
		check(err)
		fmt.Printf("%s %s\n", event.Stream, event.Data)
	}
	// Output:
	// <nil>
	// the stream is at another version: "ana" is at 2, not 1
	// map[ana:30 ben:20]
	// ana -70
	// ben +20
	// ana +100
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
