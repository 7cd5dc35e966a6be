//go:build unix

package main

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/kauri/kauri/broker"
	"github.com/kauri/kauri/internal/cluster/peer/peertest"
)

func TestTopicsAreMadeOnceAndNeverChanged(t *testing.T) {
	dir := t.TempDir()
	for _, c := range []struct {
		topic string
		warns bool
	}{{"t:2:cleanup.policy=compact,delete", false}, {"t:2:cleanup.policy=compact,delete", false}, {"t", false}, {"t:3", true}, {"t::retention.ms=1", true}} {
		s := startServer(t, dir, "--topic", c.topic)
		if s.address == "" || strings.Contains(s.said, "keeps them") != c.warns {
			t.Fatalf("%s: %s", c.topic, s.said)
		}
		expect(t, nil, `(?s)partitions +2\n.*cleanup.policy +compact,delete`, "kauri", "topic", "describe", "t", "--brokers", s.address)
		s.stop(t, syscall.SIGTERM)
	}
}

func TestThreeNodesMakeTheSameTopicsAtOnce(t *testing.T) {
	voters := fmt.Sprintf("1@%s,2@%s,3@%s", peertest.FreeAddress(t), peertest.FreeAddress(t), peertest.FreeAddress(t))
	var nodes errgroup.Group
	var addresses [3]string
	for i := range addresses {
		config := broker.Config{DataDir: t.TempDir(), Listen: "127.0.0.1:0", NodeID: i + 1, Controllers: voters}
		config.Topics = []broker.Topic{{Name: "a", Partitions: 4}, {Name: "b"}}
		nodes.Go(func() error {
			b, err := broker.StartContext(t.Context(), config)
			if err != nil {
				return err
			}
			t.Cleanup(func() { _ = b.Close() })
			addresses[i] = b.Addr()
			return nil
		})
	}
	if err := nodes.Wait(); err != nil {
		t.Fatal(err)
	}
	for _, address := range addresses {
		expect(t, nil, `\na +4 +3\nb +1 +3\n$`, "kauri", "topic", "list", "--brokers", address)
	}
}
