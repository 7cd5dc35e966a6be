package raftlog_test

import (
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"github.com/hashicorp/raft"

	"github.com/kauri/kauri/raftlog"
)

func Example() {
	dir, err := os.MkdirTemp("", "raft")
	check(err)
	defer os.RemoveAll(dir)

	store, err := raftlog.Open(dir, raftlog.Options{})
	check(err)
	defer store.Close()

	config := raft.DefaultConfig()
	config.LocalID, config.LogOutput = "one", io.Discard
	config.HeartbeatTimeout, config.LeaderLeaseTimeout = 50*time.Millisecond, 50*time.Millisecond
	address, transport := raft.NewInmemTransport("")

	// The one store is both the log and the stable store.
	node, err := raft.NewRaft(config, new(raft.MockFSM), store, store, raft.NewInmemSnapshotStore(), transport)
	check(err)
	check(node.BootstrapCluster(raft.Configuration{Servers: []raft.Server{{ID: "one", Address: address}}}).Error())
	<-node.LeaderCh()
	applied := node.Apply([]byte("hello"), 0)
	check(applied.Error())
	check(node.Shutdown().Error())

	var entry raft.Log
	check(store.GetLog(applied.Index(), &entry))
	fmt.Printf("%s\n", entry.Data)
	// Output: hello
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
